"""Decides how long to wait for Redis's replicas before a write counts as safe from a failover."""

from pipeline.flow import NEVER

# A promoted replica leaves its old primary, which goes on taking writes. Within this time the
# sentinels tell every process of the failover. A replica that is missing for longer is merely down.
REPLICA_TIMEOUT = 5.0


class Replicas:
    """Tracks how many replicas confirm. Redis does not say which ones they are.

    Each fall in that number has its own timeout. If 2 replicas fall to 1 at second 1, and to 0 at
    second 5, then writes wait until second 10.
    """

    def __init__(self, known: int = 0) -> None:
        # Index n has the time since which at most n replicas have confirmed.
        self._short_since = [NEVER] * known
        self.confirmed = 0
        self.missing = 0
        self.are_awaited = False

    @property
    def known(self) -> int:
        """The number of replicas that are online, or that have left and are still awaited."""
        return len(self._short_since)

    def note(self, online: int, confirmed: int, now: float) -> None:
        times = self._short_since + [NEVER] * (online - self.known)
        short = [min(since, now) for since in times[confirmed:]]
        self.confirmed = confirmed
        self.missing = len(short)
        self.are_awaited = any(now < since + REPLICA_TIMEOUT for since in short)
        times = [NEVER] * confirmed + short
        self._short_since = times if self.are_awaited else times[:online]
