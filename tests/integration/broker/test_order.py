"""Each destination's fifo of alerts for an ordered sink."""

import pytest

from pipeline.alerts.settings import AlertSettings
from pipeline.flow.fanin import Settlement
from pipeline.flow.record import Progress
from pipeline.flow.work import Ack
from tests.support.broker import end, read_and_judge, settle, take
from tests.support.entries import make

UNACCEPTED = Progress(owed=2)


@pytest.fixture
def fifo(join, shared_redis):
    """Three alerts of one destination, and one of another. The second and third are parked."""
    broker = join()
    shared_redis.publish([make(0), make(1, "success", ms=1), make(2, ms=2), make(3, to="other")])
    judged = read_and_judge(
        broker, alerts=AlertSettings(consecutive_failures=1), ordered=["a", "b"]
    )
    assert [sorted(record.blocked_sinks) for _, _, record in judged] == [
        [],
        ["a", "b"],
        ["a", "b"],
        [],
    ]
    for tag, key, _ in judged[1:3]:
        end(broker, tag, key, a=UNACCEPTED)
    assert not take(broker, "a")
    return broker, [(tag, key) for tag, key, _ in judged]


def keys_taken(broker):
    return [retry.tag.key for retry in take(broker, "a")]


def test_an_ack_lets_the_next_go_and_only_that(fifo, shared_redis):
    broker, (first, second, third, other) = fifo
    settled = settle(broker, Settlement(acks=[Ack(*first), Ack(*other)]), has_ordered_sinks=True)
    (retry,) = take(broker, "a")
    assert retry.tag.key == second[1] and settled.unblocked_sinks == {"a": True}
    end(broker, retry.tag, second[1], 0, a=Progress(owed=2, tries=1))
    (retry,) = take(broker, "a")
    end(broker, retry.tag, second[1], a=Progress())
    (retry,) = take(broker, "a")
    assert retry.tag.key == third[1]
    end(broker, retry.tag, third[1], a=Progress())
    assert not shared_redis.client.keys("*line:*")


@pytest.mark.parametrize("progress", [Progress(), Progress(owed=1), Progress(2, given_up="no")])
def test_a_sinks_fifo_waits_for_no_other_sink_nor_for_attempt_events(fifo, progress):
    broker, (first, second, *_) = fifo
    end(broker, *first, 600, a=progress, b=UNACCEPTED)
    assert keys_taken(broker) == [second[1]]


def test_a_fifo_goes_on_when_its_head_vanishes(fifo, shared_redis):
    broker, (first, second, *_) = fifo
    shared_redis.client.xdel("logmq", first[0].message_id)
    due = "{logmq}:logmq:due:a"
    shared_redis.client.zadd(due, dict.fromkeys(shared_redis.client.zrange(due, 0, -1), 0))
    assert keys_taken(broker) == [second[1]]


def test_a_removed_sinks_entries_wait_for_no_earlier_alert(fifo):
    assert len(take(fifo[0], "a", takes_all=True)) == 2
