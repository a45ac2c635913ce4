"""Whether a source may ack: its broker then forgets what a failover of Redis could still undo."""

from pipeline.flow import NEVER

# A replica that is promoted leaves its primary, which goes on taking writes. The sentinels have
# told every process by this time; a replica that is still missing then has only gone down.
PATIENCE = 5.0


class Replicas:
    def __init__(self) -> None:
        self._needed, self._online, self._short_since = 0, 0, NEVER

    def needed(self, online: int) -> int:
        """How many must confirm, given how many follow the primary now."""
        self._needed, self._online = max(self._needed, online), online
        return self._needed

    def are_awaited(self, confirmed: int, now: float) -> bool:
        if confirmed >= self._needed:
            self._short_since = NEVER
            return False
        self._short_since = min(self._short_since, now)
        if now < self._short_since + PATIENCE:
            return True
        self._needed = self._online
        return False
