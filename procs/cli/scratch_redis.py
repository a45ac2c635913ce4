"""A redis-server for one command, which keeps nothing."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from pipeline.errors import OutageError
from pipeline.settings.schema import Settings
from procs.runtime.redis_handover import call
from procs.supervisor.private_redis import describe_end, find_server, start_server


@contextlib.contextmanager
def scratch_redis(settings: Settings) -> Iterator[str]:
    """Yields the server's URL."""
    if not find_server():
        raise OutageError("this command runs a redis-server of its own; install that program")
    # TMPDIR could be too long for the address of a socket.
    with (
        tempfile.TemporaryDirectory(prefix="logmq-", dir="/tmp") as folder,
        tempfile.TemporaryFile() as log,
    ):
        address = Path(folder, "redis.sock")
        server = start_server(settings, Path(folder), address, log, is_durable=False)
        try:
            while call(address, b"PING") != b"+PONG\r\n":
                if (code := server.poll()) is not None:
                    log.seek(0)
                    raise OutageError(f"redis-server {describe_end(code, log.read())}")
                time.sleep(0.005)
            yield f"unix://{address}"
        finally:
            server.kill()
            server.wait()
