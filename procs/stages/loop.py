"""The loop that every stage shares: messages go in to its core, and the core's actions are done."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import chain
from typing import Generic, NamedTuple, Protocol, TypeVar

from pipeline.broker.errors import ScriptError
from pipeline.broker.replication import ReplicatedRequest, Replication
from pipeline.broker.script import Request
from pipeline.entry.partition import MAIN
from pipeline.errors import LogmqError
from pipeline.stages.core import At, Core, Failure, From, Send
from procs.runtime.background import Background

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
    def __init__(self, core: C, link: Link) -> None:
        self.core = core
        self._link = link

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
        if not isinstance(action, Send):
            raise TypeError(f"this stage cannot perform {type(action).__name__}")
        self._link.send(action)
        return None

    def _wake_at(self, now: float) -> float:
        return self.core.wake_at(now)

    def _close(self) -> None:
        """Releases what the stage holds, after a clean finish."""


class Redis(NamedTuple):
    """A stage's ways to Redis."""

    # `connect` returns a new connection to a partition's stream.
    connect: Callable[[int], Replication]
    threads: Background
    # A request that is not in an `At` goes to this partition, and the loop waits for the reply.
    partition: int = MAIN


class RedisLoop(StageLoop[C]):
    def __init__(self, core: C, link: Link, redis: Redis) -> None:
        super().__init__(core, link)
        self._threads = redis.threads
        self._redis = redis.connect(redis.partition)
        self._connection_of_thread = cache(redis.connect)

    def filenos(self) -> list[int]:
        return [self._threads.fileno()]

    def _messages(self, now: float) -> Iterable[object]:
        return chain(super()._messages(now), self._threads.collect())

    def _perform(self, action: object) -> object:
        if isinstance(action, Send):
            return super()._perform(action)
        if not isinstance(action, At):
            return self._ask(self._redis, action)
        ask = partial(self._ask, self._connection_of_thread(action.partition))
        self._threads.start(
            action.partition, lambda: [From(action.partition, answer(action.request, ask))]
        )
        return None

    def _ask(self, redis: Replication, request: object) -> object:
        if isinstance(request, ReplicatedRequest):
            return request.run(redis)
        if isinstance(request, Request):
            return request.run(redis.broker)
        raise TypeError(f"this stage cannot perform {type(request).__name__}")


A = TypeVar("A")


def answer(action: A, perform: Callable[[A], object]) -> object:
    """Turns an expected error into a message, so that the core decides what to do about it."""
    try:
        return perform(action)
    except (LogmqError, ScriptError) as error:
        return Failure(action, error)
