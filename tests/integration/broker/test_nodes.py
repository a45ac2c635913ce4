import pytest

from pipeline.alerts.settings import AlertSettings
from pipeline.broker.ledger import history
from pipeline.broker.ledger.judge import Judge
from pipeline.broker.nodes.lease import Lease, NodeInfo
from pipeline.broker.nodes.order import ask_turn, judge_overdue
from pipeline.broker.stream.parked import put_back_all_but
from pipeline.broker.stream.read import StreamReader
from pipeline.broker.stream.settle import settle
from pipeline.broker.survey import survey
from pipeline.entry.parsing import parse
from pipeline.errors import FencedError, LostWritesError
from pipeline.flow.fanin import Settlement
from pipeline.flow.record import Progress
from pipeline.flow.work import Ack, DeliveryTag, Rejection
from tests.support.broker import end, read_and_judge, take
from tests.support.entries import make, successes, to_bytes
from tests.support.waiting import eventually


def test_a_node_that_was_taken_over_can_change_nothing(join, shared_redis):
    paused = join(visibility_timeout=1)
    shared_redis.publish(successes(2))
    parked, held = read_and_judge(paused)
    end(paused, *parked[:2], s=Progress(owed=1))
    assert take(paused, "s")

    heir = join("n2", flush=False)
    lease = Lease(heir, NodeInfo(2, "", "", {}))
    assert eventually(lambda: lease.take_over().entries) == {"n1": 1}
    with pytest.raises(FencedError):
        settle(paused, Settlement([Ack(*held[:2])]))
    for step in (
        lambda: Judge(paused, AlertSettings()).judge([parse(to_bytes(make("x")), "1-1")], ["key"]),
        lambda: read_and_judge(paused),
        lambda: take(paused, "s"),
        lambda: put_back_all_but(paused, []),
    ):
        with pytest.raises(FencedError):
            step()
    assert [row[0] for row in read_and_judge(heir)] == [held[0]]
    assert [retry.tag.key for retry in take(heir, "s")] == [parked[1]]
    assert not shared_redis.client.keys("*taken:n1") and list(survey(heir).nodes) == ["n2"]


ALERTS = AlertSettings(consecutive_failures=2, thresholds=(100,))


@pytest.fixture
def new_peer(join):
    def new(name, **table):
        broker = join(name, flush=name == "a", order_wait=0.05, **table)
        lease = Lease(broker, NodeInfo(1, "", "", {"s": True}, keeps_order=True))
        lease.renew()
        return broker, lease

    return new


def read(broker, count):
    reader = StreamReader(broker)
    while reader.is_rewound:
        reader.read(1000, 10**9, 10**9)
    return [message.id for message in reader.read(count, 10**9, 10**9).messages]


def judge_for_others(broker, first_id):
    overdue = eventually(lambda: ask_turn(broker, first_id).overdue)
    judge_overdue(broker, Judge(broker, ALERTS), overdue, lax=False)
    return overdue


def raised(broker):
    return [alert.attempt_id for _, alert in history.newest_first(broker)][::-1]


def test_a_stuck_nodes_entries_are_judged_for_it_up_to_any_other_unjudged_one(
    new_peer, shared_redis
):
    (stuck, _) = new_peer("a")
    (other, _) = new_peer("b")
    shared_redis.publish([make(0), b"{", make(1, ms=1), *(make(n, to="x") for n in range(2, 6))])
    first = read(stuck, 3)
    own = read(other, 1)
    later = read(stuck, 2)
    own_later = read(other, 1)
    # The entry in `own` is with another shard of the node that asks.
    assert judge_for_others(other, own_later[0]).ids == first and raised(other) == ["1"]
    assert not ask_turn(other, own_later[0]).overdue
    assert ask_turn(other, own[0]).before == later[0]
    settle(stuck, Settlement(rejections=[Rejection(first[1], "bad")]))
    findings = [finding for *_, finding in read_and_judge(stuck, alerts=ALERTS)]
    assert [bool(record and record.verdict) for record in findings[:2]] == [False, True]


def test_what_a_dead_node_left_unjudged_keeps_its_turn_after_the_takeover(new_peer, shared_redis):
    (dead, _), (heir, lease), (third, _) = (new_peer(n, visibility_timeout=1) for n in "abc")
    shared_redis.publish(make(n, ms=n) for n in range(3))
    left = read(dead, 2)
    own = read(third, 1)
    shared_redis.client.hset("{logmq}:logmq:nodes", "a", '{"sinks": {}, "expires": 0}')
    assert lease.take_over().entries["a"] == 2
    assert judge_for_others(third, own[0]).ids == left and raised(heir) == ["1"]
    assert ask_turn(third, own[0]).before is None


def test_an_entry_that_was_settled_meanwhile_is_not_judged_for_another(new_peer, shared_redis):
    (stuck, _) = new_peer("a")
    (other, _) = new_peer("b")
    shared_redis.publish(make(n, ms=n) for n in range(3))
    shared_redis.client.xgroup_create("logmq", "audit", 0)  # It keeps them on the stream.
    held = read(stuck, 2)
    own = read(other, 1)
    overdue = eventually(lambda: ask_turn(other, own[0]).overdue)
    settle(stuck, Settlement([Ack(DeliveryTag(id_)) for id_ in held]))
    judge_overdue(other, Judge(other, ALERTS), overdue, lax=False)
    assert raised(other) == []


def test_a_sink_counts_until_a_while_after_its_only_node_has_gone(join, shared_redis):
    having = join()
    lease = Lease(having, NodeInfo(1, "", "", {"s": True}))
    lease.renew()
    shared_redis.publish(successes(1))
    end(having, *read_and_judge(having)[0][:2], s=Progress(owed=1))
    lease.leave()
    assert survey(having).orphaned_sinks() == []
    Lease(having, NodeInfo(1, "", "", {})).renew()  # It is back, without that sink.
    assert survey(having).orphaned_sinks() == ["s"]


def test_no_step_builds_on_a_write_that_redis_has_lost(join, shared_redis):
    broker = join()
    counts = "{logmq}:logmq:writes:n1"
    shared_redis.publish(successes(2))
    before = shared_redis.client.hget(counts, "stage")
    held = read_and_judge(broker)
    shared_redis.client.hset(counts, "stage", int(before or 0) + 1)  # It has only the read.
    for step in (
        lambda: settle(broker, Settlement([Ack(*held[0][:2])])),
        lambda: ask_turn(broker, held[0][0].message_id),
        lambda: read_and_judge(broker),
        lambda: take(broker, "s"),
    ):
        with pytest.raises(LostWritesError):
            step()
