"""What every stage's core is: it takes messages and the time, and returns what to do.

A core has no socket, thread or clock. Its loop calls `receive` with each message, and then `step`,
and performs the actions that `step` returns. If an action is a request, its reply or a `Failure`
comes back as a message. When nothing arrives, the loop calls `step` again by `wake_at`, and with
each heartbeat, so a core need not ask for a timer that may be half a second late.
"""

from enum import Enum

from msgspec import Struct

from pipeline.flow import NEVER
from pipeline.stages.frames import Frame
from pipeline.stages.status import Status
from pipeline.telemetry.model import Heartbeat


class Command(Enum):
    """A message from the supervisor."""

    # Take no new work, and finish the rest.
    DRAIN = "drain"
    # The same, and nothing more will come from the stages upstream.
    STOP = "stop"
    # A server reads its certificates again.
    RELOAD = "reload"
    # The source takes messages from its queue only while the other stages can finish them.
    PAUSE = "pause"
    RESUME = "resume"
    # A batcher may hand on the suspects that it has named, since no other batcher has any under
    # way.
    TRY_SUSPECTS = "try_suspects"


class Send(Struct):
    """The action of sending a frame to the stage that the frame's type names."""

    frame: Frame
    index: int = 0


class Failure(Struct):
    """The message that takes the place of a reply when a request has raised an error."""

    request: object
    error: Exception


class At(Struct):
    """The action of making a request to a partition's Redis, on a thread of that partition's own.

    So a server that does not answer holds up nothing else. The reply comes back in a `From`.
    """

    partition: int
    request: object


class From(Struct):
    partition: int
    reply: object


class Core:
    def __init__(self, status: Status | None = None) -> None:
        self.status = status or Status()
        self.is_finished = False
        self._actions: list[object] = []
        self._drain_began = NEVER
        self._is_stopping = False

    def receive(self, message: object, now: float) -> None:
        if message is Command.DRAIN or message is Command.STOP:
            self._drain_began = min(self._drain_began, now)
            self._is_stopping |= message is Command.STOP
        else:
            self._receive(message, now)

    def step(self, now: float) -> list[object]:
        """Returns the actions that are due, in the order in which to perform them."""
        self._step(now)
        actions = self._actions.copy()
        self._actions.clear()
        return actions

    def wake_at(self, now: float) -> float:
        raise NotImplementedError

    def describe(self, heartbeat: Heartbeat) -> None:
        """Adds the stage's own state to a heartbeat, if it has any to show."""

    def _receive(self, message: object, now: float) -> None:
        raise NotImplementedError

    def _step(self, now: float) -> None:
        raise NotImplementedError
