import signal

import pytest

from pipeline.broker.connection import Broker
from pipeline.broker.replication import Replication, await_replicas
from pipeline.broker.settings import BrokerSettings, RedisSettings
from pipeline.broker.stream.publish import publish
from pipeline.errors import OutageError
from pipeline.flow.replicas import REPLICA_TIMEOUT


class HandClock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += 1


@pytest.fixture
def broker(redis, own):
    """Returns a connection that has made a write, which its Redis's frozen replica lacks."""
    own(redis.new_replica()).process.send_signal(signal.SIGSTOP)
    broker = Broker(RedisSettings(url=redis.url), BrokerSettings())
    publish(broker, [b"{}"])
    return broker


def test_a_command_says_that_its_unconfirmed_change_was_made(broker):
    broker.clock = HandClock()
    replication = Replication(broker)
    with pytest.raises(OutageError, match=r"no replica confirms.*The change was made"):
        await_replicas(broker, replication)


def test_replicas_get_the_full_timeout_again_on_a_new_connection(redis, broker):
    clock = HandClock()
    broker.clock = clock
    replication = Replication(broker)
    assert not replication.has_caught_up()

    clock.now += REPLICA_TIMEOUT + 1
    redis.client.client_kill_filter(_type="normal", skipme=True)
    publish(broker, [b"{}"])
    assert not replication.has_caught_up()

    clock.now += REPLICA_TIMEOUT + 1
    assert replication.has_caught_up()
