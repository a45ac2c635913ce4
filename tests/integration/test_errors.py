"""Each adapter translates a real failure of its dependency into the right class of error."""

import contextlib
import sqlite3

import psycopg
import pytest

from pipeline.broker.connection import Broker
from pipeline.broker.errors import ScriptError
from pipeline.broker.overview import get_overview
from pipeline.broker.settings import BrokerSettings, RedisSettings
from pipeline.broker.stream.publish import publish
from pipeline.entry.parsing import parse
from pipeline.errors import NeedsPersonError, OutageError
from pipeline.store.types import store_at
from tests.support.entries import make, to_bytes
from tests.support.servers import RedisServer
from tests.support.waiting import spare_port

ENTRY = parse(to_bytes(make(1)))


@contextlib.contextmanager
def fails_as(kind, words):
    with pytest.raises(kind, match=words) as caught:
        yield
    assert type(caught.value) is kind or kind is NeedsPersonError


@pytest.mark.parametrize(
    ("command", "kind", "words"),
    [
        ("CONFIG SET maxmemory 1", OutageError, "maxmemory"),
        ("CONFIG SET min-replicas-to-write 1", OutageError, "replicas"),
        ("SET logmq text", NeedsPersonError, "rename that key"),
        ("CONFIG SET requirepass secret", NeedsPersonError, "user and password"),
        ("ACL SETUSER default -xadd", NeedsPersonError, "ACL"),
        ("ACL SETUSER default -evalsha", NeedsPersonError, "ACL"),
    ],
)
def test_redis(own, command, kind, words):
    redis = own(RedisServer())
    redis.client.execute_command(*command.split())
    with fails_as(kind, words):
        publish(Broker(RedisSettings(url=redis.url), BrokerSettings()), [b"{}"])


def test_an_error_in_a_script_is_a_bug(join, shared_redis):
    broker = join()
    shared_redis.client.hset(f"{broker.prefix}nodes", "other", "nonsense")
    with pytest.raises(ScriptError):
        get_overview(broker)


def test_sqlite(own, tmp_path):
    path = tmp_path / "logs.sqlite"
    with contextlib.closing(store_at(f"sqlite:///{path}").open_writer()) as writer:
        rival = own(sqlite3.connect(path, isolation_level=None))
        rival.execute("BEGIN IMMEDIATE")
        with fails_as(OutageError, "locked"):
            writer.save([ENTRY])
        rival.executescript("DROP TABLE entries")
        with fails_as(NeedsPersonError, "no such table.*undo the change"):
            writer.check()
    rival.close()
    path.write_bytes(b"not a database" * 1000)
    with fails_as(NeedsPersonError, "restore it"):
        store_at(f"sqlite:///{path}").open_writer()


def test_postgresql(own, postgres):
    url = postgres.new_database()
    writer = own(store_at(url).open_writer())
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("DROP TABLE logmq_entries")
    with fails_as(NeedsPersonError, "logmq_entries.*undo the change"):
        writer.check()
    with fails_as(NeedsPersonError, "does not exist.*correct store.url"):
        store_at(postgres.url("absent")).open_writer()
    with fails_as(OutageError, "refused"):
        store_at(f"postgresql://127.0.0.1:{spare_port()}/logmq").open_writer()
