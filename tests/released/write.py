"""python -m tests.released.write PATH_OF_A_RELEASED_LOGMQ FOLDER

Has a release write one of each thing that it stores, and kills it with work in hand.
"""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import service as services
from tests.support.entries import make
from tests.support.programs import need
from tests.support.servers import PostgresServer, RedisServer
from tests.support.service import Service, http
from tests.support.sink import HANG, HttpSink
from tests.support.waiting import eventually

ALERTS = {"consecutive_failures": 2, "auto_disable": True, "retry_limit": 1}


def sinks(folder, waiting, buffered):
    return [
        {"name": "file", "type": "file", "path": str(folder / "events.ndjson")},
        http(waiting, "waiting", timeout=600),
        http(buffered, "buffered", buffer="disk"),
    ]


def write(target, folder, own):
    redis = own(RedisServer())
    waiting = own(HttpSink(503))
    buffered = own(HttpSink(503))
    table = {"redis": {"url": redis.url}, "alerts": ALERTS, "broker": {"max_deliveries": 1}}
    service = own(Service(folder, sinks=sinks(target, waiting, buffered), **table)).start()
    redis.publish([make("dead", to="failing"), b"not JSON"])
    eventually(lambda: len(redis.dead_reasons()) == 4)

    service.reload(broker={"retry_backoff": 0.1, "retry_backoff_max": 0.1, "max_deliveries": 999})
    entries = [
        make("disables", to="off", ms=2, attempt_number=2, tenant="東京"),
        make("fails", to="back", ms=3),
        make("recovers", "success", to="back", ms=4, data={"nul": "\0"}),
    ]
    redis.publish([make("first", to="off", ms=1, tenant="東京"), *entries])
    eventually(lambda: service.report().depth.parked.get("waiting"))
    waiting.answer = HANG
    eventually(lambda: redis.client.keys("*taken:*"))
    eventually(lambda: service.json("buffer")[0]["events"] == 10)
    service.close()
    redis.publish([make("unread", "success", to="other", ms=5)])

    redis.client.save()
    shutil.copy(redis.folder / "dump.rdb", target)
    for name in ("logs.sqlite", "buffers/buffered.sqlite"):
        with contextlib.closing(sqlite3.connect(folder / "state" / name)) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        shutil.copy(folder / "state" / name, target)
    (target / "logs.ndjson").write_text(service.command("logs", "--json"))

    url = own(PostgresServer()).new_database()
    saved = service.json("logs")
    redis.client.flushall()
    redis.publish(reversed(saved))
    service.set(sinks=[], store={"url": url}, state_dir="other")
    service.command("run", "--drain")
    dump = subprocess.check_output([need("pg_dump"), "--inserts", "--no-owner", url], text=True)
    lines = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\"))]
    (target / "postgres.sql").write_text("\n".join([*lines, ""]))


if __name__ == "__main__":
    services.LOGMQ[:] = [sys.argv[1]]
    Path(sys.argv[2]).mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        write(
            Path(sys.argv[2]).absolute(),
            Path(scratch),
            lambda thing: stack.enter_context(contextlib.closing(thing)),
        )
