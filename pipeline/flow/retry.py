"""What a failed send costs an entry."""

from random import Random

MAX_RETRY_AFTER = 3600.0


class RetryPolicy:
    def __init__(
        self, max_tries: int, backoff: float, backoff_max: float, random: Random | None = None
    ) -> None:
        self._max_tries, self._backoff, self._backoff_max = max_tries, backoff, backoff_max
        self._random = random or Random()

    def is_spent(self, tries: int) -> bool:
        return tries >= self._max_tries

    def delay(self, tries: int, retry_after: float) -> float:
        """The seconds to wait after failed send number `tries`."""
        doubled = self._backoff * 2.0 ** min(tries - 1, 64)
        backoff = min(doubled, self._backoff_max) * self._random.uniform(0.75, 1)
        return max(backoff, min(retry_after, MAX_RETRY_AFTER))


def spent_reason(sink: str, tries: int, reply: str) -> str:
    return f"sink {sink} failed {tries} {'try' if tries == 1 else 'tries'}; last reply: {reply}"
