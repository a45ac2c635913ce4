"""The two ways in which a core waits out an outage of Redis."""

from pipeline.errors import OutageError, StoreOutageError
from pipeline.flow import NEVER
from pipeline.stages.core import Failure
from pipeline.stages.status import Status

RETRY_INTERVAL = 0.25


class RepeatedRequest:
    """Holds one request at a time, and sends it again until Redis answers.

    That is safe because every script can run twice.
    """

    def __init__(self, status: Status) -> None:
        self._status = status
        self.request: object = None
        self.send_at = NEVER

    def start(self, request: object) -> None:
        self.request = request
        self.send_at = -NEVER

    def take_if_due(self, now: float) -> list[object]:
        if now < self.send_at:
            return []
        self.send_at = NEVER
        return [self.request]

    def note_reply(self) -> None:
        self.request = None
        self._status.set_outage("redis", None)
        self._status.set_outage("store", None)

    def note_failure(self, failure: Failure, now: float) -> None:
        """Raises any error that is not an outage, which ends the process."""
        error = failure.error
        if not isinstance(error, OutageError):
            raise error
        self._status.set_outage("store" if isinstance(error, StoreOutageError) else "redis", error)
        self.send_at = now + RETRY_INTERVAL


class RedisOutage:
    """Tracks an outage for a core that chooses its next request afresh after a failure.

    A full Redis answers some requests and refuses others. So an outage ends only when the kind of
    request that failed succeeds, or when the core has nothing left to ask.
    """

    def __init__(self, status: Status) -> None:
        self._status = status
        self._failed_kind: object = None
        self.retry_at = -NEVER

    @property
    def is_on(self) -> bool:
        return self._failed_kind is not None

    def note_failure(self, failure: Failure, now: float) -> None:
        """Raises any error that is not an outage, which ends the process."""
        if not isinstance(failure.error, OutageError):
            raise failure.error
        self._status.set_outage("redis", failure.error)
        self._failed_kind = _kind_of(failure.request)
        self.retry_at = now + RETRY_INTERVAL

    def note_success(self, request: object) -> None:
        if self.is_on and _kind_of(request) == self._failed_kind:
            self.end()

    def end(self) -> None:
        self._failed_kind = None
        self._status.set_outage("redis", None)


def _kind_of(request: object) -> object:
    return type(request), getattr(request, "sink", None)
