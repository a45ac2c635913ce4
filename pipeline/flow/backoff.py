"""What a failed send costs an entry."""

from random import Random

from pipeline.settings.schema import Broker

MAX_RETRY_AFTER = 3600.0


class RetryPolicy:
    def __init__(self, broker: Broker, random: Random) -> None:
        self._broker, self._random = broker, random

    def is_spent(self, tries: int) -> bool:
        return tries >= self._broker.max_deliveries

    def delay(self, tries: int, retry_after: float) -> float:
        """The seconds to wait after failed send number `tries`."""
        doubled = self._broker.retry_backoff * 2.0 ** min(tries - 1, 64)
        backoff = min(doubled, self._broker.retry_backoff_max) * self._random.uniform(0.75, 1)
        return max(backoff, min(retry_after, MAX_RETRY_AFTER))


def spent_reason(sink: str, tries: int, reply: str) -> str:
    return f"sink {sink} failed {tries} {'try' if tries == 1 else 'tries'}; last reply: {reply}"
