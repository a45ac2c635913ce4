"""Carries a stream's rows to other streams. Each target has a thread of its own."""

from collections.abc import Iterable

from pipeline.broker.transfer.requests import Transfer, Transferred
from pipeline.entry.partition import name_partition
from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.stages.core import At, Failure, From
from pipeline.stages.status import Status

_PAUSE_AFTER_FAULT = 1.0


class Transfers:
    def __init__(self, source: int, status: Status) -> None:
        self._source = source
        self._status = status
        self._wanted: set[int] = set()
        self._running: set[int] = set()
        self._paused_until: dict[int, float] = {}

    @property
    def is_idle(self) -> bool:
        """Whether all that is left is for targets that are failing."""
        return not (self._wanted | self._running) - self._paused_until.keys()

    @property
    def due_at(self) -> float:
        waiting = self._wanted - self._running
        return min((self._paused_until.get(target, -NEVER) for target in waiting), default=NEVER)

    def add(self, targets: Iterable[int]) -> None:
        self._wanted.update(targets)

    def take_due(self, now: float) -> list[At]:
        waiting = sorted(self._wanted - self._running)
        due = [target for target in waiting if now >= self._paused_until.get(target, -NEVER)]
        self._wanted.difference_update(due)
        self._running.update(due)
        return [At(target, Transfer(self._source, target)) for target in due]

    def receive(self, message: From, now: float, *, is_stopping: bool) -> None:
        """At a stop, what one page does not carry is left for the next start."""
        target = message.partition
        reply = message.reply
        subject = f"transfer to {target}"
        self._running.discard(target)
        if isinstance(reply, Transferred):
            self._paused_until.pop(target, None)
            self._status.warnings.pop(subject, None)
            if reply.has_more and not is_stopping:
                self._wanted.add(target)
            return
        assert isinstance(reply, Failure)
        if not isinstance(reply.error, OutageError):
            raise reply.error
        self._wanted.add(target)
        self._paused_until[target] = now + _PAUSE_AFTER_FAULT
        self._status.warnings[subject] = (
            f"what {name_partition(self._source)} has for {name_partition(target)} waits: "
            f"{reply.error}"
        )
        self._status.repeating("transfer_delayed", to=target, error=str(reply.error))
