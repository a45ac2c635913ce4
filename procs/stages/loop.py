"""The loop that every stage shares: messages go in to its core, and the core's actions are done."""

from collections.abc import Callable, Iterable
from typing import Generic, Protocol, TypeVar

from pipeline.broker.errors import ScriptError
from pipeline.broker.replication import ReplicatedRequest, Replication
from pipeline.broker.script import Request
from pipeline.errors import LogmqError
from pipeline.stages.core import Core, Failure, Send

C = TypeVar("C", bound=Core)


class Link(Protocol):
    """A stage's connections to the rest of its node."""

    def monotonic(self) -> float: ...

    def receive(self) -> Iterable[object]:
        """Returns the frames that have come from other stages."""

    def send(self, send: Send) -> None: ...

    def report(self) -> None:
        """Writes the core's log lines, and sends a heartbeat if its status is urgent."""


class StageLoop(Generic[C]):
    def __init__(self, core: C, link: Link, redis: Replication | None = None) -> None:
        self.core = core
        self._link = link
        self._redis = redis

    def filenos(self) -> list[int]:
        """Returns the descriptors, beside the link's, that become readable when a step is due."""
        return []

    def step(self, now: float) -> float | None:
        """Returns when to call it again at the latest, or None when the stage has finished."""
        core = self.core
        for message in self._messages(now):
            core.receive(message, now)
        actions = core.step(now)
        self._link.report()
        has_replied = False
        for action in actions:
            reply = answer(action, self._perform)
            if reply is not None:
                core.receive(reply, self._link.monotonic())
                has_replied = True
        if core.is_finished:
            self._close()
            return None
        return now if has_replied else self._wake_at(now)

    def _messages(self, now: float) -> Iterable[object]:
        return self._link.receive()

    def _perform(self, action: object) -> object:
        """Returns the reply, if the action is a request."""
        match action:
            case Send():
                self._link.send(action)
                return None
            case Request() if self._redis:
                return action.run(self._redis.broker)
            case ReplicatedRequest() if self._redis:
                return action.run(self._redis)
        raise TypeError(f"this stage cannot perform {type(action).__name__}")

    def _wake_at(self, now: float) -> float:
        return self.core.wake_at(now)

    def _close(self) -> None:
        """Releases what the stage holds, after a clean finish."""


A = TypeVar("A")


def answer(action: A, perform: Callable[[A], object]) -> object:
    """Turns an expected error into a message, so that the core decides what to do about it."""
    try:
        return perform(action)
    except (LogmqError, ScriptError) as error:
        return Failure(action, error)
