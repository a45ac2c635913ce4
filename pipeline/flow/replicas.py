"""Whether a write may be called done: its sender then forgets what a failover could still undo."""

from pipeline.flow import NEVER

# A replica that is promoted leaves its primary, which goes on taking writes. The sentinels have
# told every process by this time; a replica that is still missing then has only gone down.
REPLICA_TIMEOUT = 5.0


class Replicas:
    """Redis says only how many confirm. Each fall in that number is awaited from its own start."""

    def __init__(self, known: int = 0) -> None:
        self._short_since = [NEVER] * known  # at index n: since when n or fewer have confirmed
        self.confirmed = 0
        self.missing = 0
        self.are_awaited = False

    @property
    def known(self) -> int:
        """Those that follow the primary, and those that did until a moment ago."""
        return len(self._short_since)

    def note(self, online: int, confirmed: int, now: float) -> None:
        times = self._short_since + [NEVER] * (online - self.known)
        short = [min(since, now) for since in times[confirmed:]]
        self.confirmed = confirmed
        self.missing = len(short)
        self.are_awaited = any(now < since + REPLICA_TIMEOUT for since in short)
        times = [NEVER] * confirmed + short
        self._short_since = times if self.are_awaited else times[:online]
