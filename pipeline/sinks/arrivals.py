"""Remembers events that reached a sink although their send was reported as failed."""

from collections.abc import Iterable
from itertools import takewhile

from pipeline.flow.retry import MAX_RETRY_AFTER


class LateArrivals:
    """A set of event ids. A transport accepts the retry of such an event without sending it."""

    def __init__(self) -> None:
        # `expire` relies on the oldest time coming first.
        self._times_by_event_id: dict[str, float] = {}

    def __contains__(self, event_id: str) -> bool:
        return event_id in self._times_by_event_id

    def add(self, event_ids: Iterable[str], now: float) -> None:
        self._times_by_event_id.update(dict.fromkeys(event_ids, now))

    def remove(self, event_ids: Iterable[str]) -> None:
        for event_id in event_ids:
            self._times_by_event_id.pop(event_id, None)

    def expire(self, now: float) -> None:
        """Forgets events whose retry is overdue: they were dropped, or another node took them."""
        times = self._times_by_event_id
        self.remove(list(takewhile(lambda id_: times[id_] + MAX_RETRY_AFTER < now, times)))
