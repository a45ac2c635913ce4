import contextlib
import itertools

import pytest
from hypothesis import settings

from tests.support.clickhouse import ClickHouseServer
from tests.support.pubsub import EMULATOR, PubSubServer
from tests.support.queues import RabbitServer, SqsServer
from tests.support.servers import PostgresServer, RedisServer
from tests.support.service import Service
from tests.support.sink import HttpSink

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def own():
    """Closes what it is given when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))


@pytest.fixture
def redis(own):
    return own(RedisServer(durable=True))


@pytest.fixture(scope="session")
def clickhouse():
    with contextlib.closing(ClickHouseServer()) as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with contextlib.closing(PostgresServer()) as server:
        yield server


@pytest.fixture(scope="session")
def rabbit():
    with contextlib.closing(RabbitServer()) as server:
        yield server


@pytest.fixture(scope="session")
def sqs():
    with contextlib.closing(SqsServer()) as server:
        yield server


@pytest.fixture(scope="session")
def pubsub():
    with contextlib.closing(PubSubServer()) as server:
        yield server


@pytest.fixture
def pubsub_gate(own, pubsub, tmp_path, monkeypatch):
    """Every source and sink of the test must use the gate's `settings`, or it would call Google."""
    from tests.support.pubsub_gate import PubSubGate

    monkeypatch.delenv(EMULATOR)
    return own(PubSubGate(pubsub, tmp_path))


@pytest.fixture(params=["rabbit", "sqs", "pubsub"])
def new_queue(request):
    return request.getfixturevalue(request.param).new_queue


@pytest.fixture
def new_sink(own):
    return lambda *args, **options: own(HttpSink(*args, **options))


@pytest.fixture
def new_service(own, tmp_path, request):
    """A service with quick retries, on the `redis` fixture unless `redis` settings are given."""
    numbers = itertools.count()

    def make(*sinks, **table):
        if "redis" not in table:
            table["redis"] = {"url": request.getfixturevalue("redis").url}
        table["broker"] = {"retry_backoff": 0.05, "retry_backoff_max": 0.2} | table.get(
            "broker", {}
        )
        return own(Service(tmp_path / f"n{next(numbers)}", sinks=list(sinks), **table))

    return make
