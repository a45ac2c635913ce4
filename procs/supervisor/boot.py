"""What must work before any child starts. A failure here ends `run` with its cause."""

import contextlib
import time
from collections.abc import Callable

from pipeline.broker import server, survey
from pipeline.broker.connection import Broker
from pipeline.errors import OutageError
from pipeline.settings.schema import Settings
from pipeline.store.types import open_writer
from procs.supervisor.private_redis import PrivateRedis

_PRIVATE_START_TIMEOUT = 30.0


def await_redis(
    broker: Broker, private: PrivateRedis | None, keep_waiting: Callable[[], bool]
) -> bool:
    """Waits as long as Redis is loading its data. Returns False if told to stop waiting."""
    deadline = time.monotonic() + _PRIVATE_START_TIMEOUT
    while keep_waiting():
        try:
            if not server.is_loading(broker):
                return True
        except OutageError:
            if private is None or time.monotonic() > deadline:
                raise
            if cause := private.failure():
                raise OutageError(f"the private redis-server {cause}") from None
        time.sleep(0.02)
    return False


def check_redis(broker: Broker) -> list[str]:
    """Returns warnings."""
    warnings = server.check_permissions(broker)
    survey.survey(broker)  # Refuses a newer format.
    return warnings + server.redis_warnings(broker)


def prepare_store(settings: Settings) -> str:
    """Creates or migrates it, and returns its identity."""
    with contextlib.closing(open_writer(settings.store_url)) as store:
        return store.identity()
