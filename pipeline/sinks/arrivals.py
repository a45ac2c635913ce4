"""Events that reached a sink although their send was reported as failed."""

from collections.abc import Iterable
from itertools import takewhile

from pipeline.flow.retry import MAX_RETRY_AFTER


class LateArrivals:
    """The retry of such an event is accepted without being sent again."""

    def __init__(self) -> None:
        self._times: dict[str, float] = {}  # by event id, the oldest first

    def __contains__(self, event_id: str) -> bool:
        return event_id in self._times

    def add(self, event_ids: Iterable[str], now: float) -> None:
        self._times.update(dict.fromkeys(event_ids, now))

    def remove(self, event_ids: Iterable[str]) -> None:
        for event_id in event_ids:
            self._times.pop(event_id, None)

    def expire(self, now: float) -> None:
        """Some are never retried here, since they are dropped or another node takes them."""
        times = self._times
        self.remove(list(takewhile(lambda id_: times[id_] + MAX_RETRY_AFTER < now, times)))
