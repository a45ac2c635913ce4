"""Holds what a batcher reads after repeated crashes, and hands it on a few suspects at a time."""

from pipeline.broker.stream.read import Message
from pipeline.entry.partition import MAIN
from pipeline.flow.quarantine import REASON, Quarantine
from pipeline.flow.work import Outcome, Rejection, Result, Retry
from pipeline.stages.frames import ToCollector
from pipeline.stages.status import Status


class Suspects:
    """Parsing may itself crash, so suspects are handed on only once the supervisor knows them."""

    def __init__(
        self, quarantine: Quarantine[Message | Retry], partition: int, status: Status
    ) -> None:
        self._quarantine = quarantine
        # The supervisor counts crashes for the whole node, and two streams may have the same id.
        self._prefix = "" if partition == MAIN else f"{partition} "
        self._status = status
        self._named: list[Message | Retry] = []
        self._may_try = False

    def is_active(self, now: float) -> bool:
        return self._quarantine.is_active(now)

    def add(self, messages: list[Message], retries: list[Retry], report: ToCollector) -> None:
        """What has got the blame already goes in `report`, to be dead-lettered."""
        for message in messages:
            if not self._hold(message.id, message):
                report.rejections.append(Rejection(message.id, REASON))
        for retry in retries:
            if not self._hold(retry.tag.message_id, retry):
                report.outcomes.append((Result(Outcome.UNDELIVERABLE, REASON), [retry.whole_ref()]))

    def allow_try(self) -> None:
        self._may_try = True

    def step(self, now: float, *, is_draining: bool) -> list[Message | Retry] | None:
        """Names the next set to the supervisor, or returns the set that may now be tried."""
        if self._may_try:
            suspects = self._named
            self._named = []
            self._may_try = False
            return suspects
        if self.is_active(now):
            if is_draining:
                self._quarantine.hurry()
            if chosen := self._quarantine.next_suspects(now):
                self._status.set_suspects([id_ for id_, _ in chosen])
                self._named = [item for _, item in chosen]
        return None

    def clear(self) -> None:
        """Call this when the checkpoint that followed the set has come back."""
        self._quarantine.clear_suspects()
        self._status.set_suspects([])

    def _hold(self, message_id: str, item: Message | Retry) -> bool:
        if self._quarantine.is_culprit(self._prefix + message_id):
            return False
        self._quarantine.add(self._prefix + message_id, item)
        return True
