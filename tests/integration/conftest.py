import pytest

from pipeline.broker.caller import Caller
from pipeline.broker.connection import Broker
from pipeline.broker.settings import BrokerSettings, RedisSettings
from tests.support.broker import take_lease
from tests.support.servers import RedisServer


@pytest.fixture(scope="module")
def shared_redis():
    server = RedisServer()
    yield server
    server.close()


@pytest.fixture(scope="module")
def join(shared_redis):
    """Returns the broker of a node that holds a lease, by default in an emptied Redis."""

    def join(node="n1", *, flush=True, **table):
        if flush:
            shared_redis.client.flushall()
        settings = BrokerSettings(**table)
        broker = Broker(RedisSettings(url=shared_redis.url), settings, node, caller=Caller("stage"))
        take_lease(broker)
        return broker

    return join
