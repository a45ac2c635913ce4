import pytest

from pipeline.alerts.settings import AlertSettings
from pipeline.broker.health import history
from pipeline.broker.health.judge import Judge
from pipeline.broker.nodes.lease import Leave, TakeOver
from pipeline.broker.nodes.order import CheckOrder, JudgeForPeer, PruneUnjudged
from pipeline.broker.overview import get_overview
from pipeline.broker.parking.retries import RequeueRetries
from pipeline.broker.stream.read import FIRST_PENDING
from pipeline.entry.parsing import parse
from pipeline.errors import FencedError, LostWritesError
from pipeline.flow.fanin import Settlement
from pipeline.flow.record import Progress
from pipeline.flow.work import Ack, DeliveryTag, Rejection
from tests.support import broker as steps
from tests.support.broker import end, read_and_judge, settle, take, take_lease
from tests.support.entries import make, successes, to_bytes
from tests.support.waiting import eventually


def test_a_node_that_was_taken_over_can_change_nothing(join, shared_redis):
    paused = join(visibility_timeout=1)
    shared_redis.publish(successes(2))
    parked, held = read_and_judge(paused)
    end(paused, *parked[:2], s=Progress(owed=1))
    assert take(paused, "s")

    heir = join("n2", flush=False)
    assert eventually(lambda: take_over(heir)) == {"n1": 1}
    with pytest.raises(FencedError):
        settle(paused, Settlement([Ack(*held[:2])]))
    for step in (
        lambda: Judge(paused, AlertSettings()).judge([parse(to_bytes(make("x")), "1-1")], ["key"]),
        lambda: read_and_judge(paused),
        lambda: take(paused, "s"),
        lambda: RequeueRetries([]).run(paused),
    ):
        with pytest.raises(FencedError):
            step()
    assert [row[0] for row in read_and_judge(heir)] == [held[0]]
    assert [retry.tag.key for retry in take(heir, "s")] == [parked[1]]
    assert not shared_redis.client.keys("*taken:n1") and list(get_overview(heir).nodes) == ["n2"]


ALERTS = AlertSettings(consecutive_failures=2, thresholds=(100,))


@pytest.fixture
def new_peer(join):
    def new(name, **table):
        broker = join(name, flush=name == "a", order_wait=0.05, **table)
        take_lease(broker, "s", keeps_order=True)
        return broker

    return new


def read(broker, count):
    return [message.id for message in steps.read(broker, count).messages]


def take_over(broker):
    return TakeOver(lease_ms=60_000, sinks_ttl_ms=60_000).run(broker).entries_by_node


def check_order(broker, next_id):
    return CheckOrder(next_id, order_wait_ms=50).run(broker)


def judge_for_others(broker, next_id):
    stuck = eventually(lambda: check_order(broker, next_id).stuck)
    JudgeForPeer(stuck, is_lax=False).run(Judge(broker, ALERTS))
    return stuck


def raised(broker):
    return [alert.attempt_id for _, alert in history.alerts(broker, history.Filter())][::-1]


def test_a_stuck_nodes_entries_are_judged_for_it_up_to_any_other_unjudged_one(
    new_peer, shared_redis
):
    stuck = new_peer("a")
    other = new_peer("b")
    shared_redis.publish([make(0), b"{", make(1, ms=1), *(make(n, to="x") for n in range(2, 6))])
    first = read(stuck, 3)
    own = read(other, 1)
    later = read(stuck, 2)
    own_later = read(other, 1)
    # The entry in `own` is with another shard of the node that asks.
    assert judge_for_others(other, own_later[0]).ids == first and raised(other) == ["1"]
    assert not check_order(other, own_later[0]).stuck
    assert check_order(other, own[0]).before_id == later[0]
    settle(stuck, Settlement(rejections=[Rejection(first[1], "bad")]))
    findings = [finding for *_, finding in read_and_judge(stuck, alerts=ALERTS)]
    assert [bool(record and record.verdict) for record in findings[:2]] == [False, True]


def test_what_a_dead_node_left_unjudged_keeps_its_order_after_the_takeover(new_peer, shared_redis):
    dead, heir, third = (new_peer(n, visibility_timeout=1) for n in "abc")
    shared_redis.publish(make(n, ms=n) for n in range(3))
    left = read(dead, 2)
    own = read(third, 1)
    shared_redis.client.hset("{logmq}:logmq:nodes", "a", '{"sinks": {}, "expires": 0}')
    assert take_over(heir)["a"] == 2
    assert judge_for_others(third, own[0]).ids == left and raised(heir) == ["1"]
    assert check_order(third, own[0]).before_id is None


def test_an_entry_that_was_settled_meanwhile_is_not_judged_for_another(new_peer, shared_redis):
    stuck = new_peer("a")
    other = new_peer("b")
    shared_redis.publish(make(n, ms=n) for n in range(3))
    shared_redis.client.xgroup_create("logmq", "audit", 0)  # It keeps them on the stream.
    held = read(stuck, 2)
    own = read(other, 1)
    timed_out = eventually(lambda: check_order(other, own[0]).stuck)
    settle(stuck, Settlement([Ack(DeliveryTag(id_)) for id_ in held]))
    JudgeForPeer(timed_out, is_lax=False).run(Judge(other, ALERTS))
    assert raised(other) == []


def test_a_sink_counts_until_a_while_after_its_only_node_has_gone(join, shared_redis):
    having = join()
    take_lease(having, "s")
    shared_redis.publish(successes(1))
    end(having, *read_and_judge(having)[0][:2], s=Progress(owed=1))
    Leave(sinks_ttl_ms=60_000).run(having)
    assert get_overview(having).orphaned_sinks() == []
    take_lease(having)  # It is back, without that sink.
    assert get_overview(having).orphaned_sinks() == ["s"]


def test_no_step_builds_on_a_write_that_redis_has_lost(join, shared_redis):
    broker = join()
    counts = "{logmq}:logmq:writes:n1"
    shared_redis.publish(successes(2))
    held = read_and_judge(broker)
    shared_redis.client.hincrby(counts, "stage", -1)  # It has only the read.
    for step in (
        lambda: settle(broker, Settlement([Ack(*held[0][:2])])),
        lambda: check_order(broker, held[0][0].message_id),
        lambda: read_and_judge(broker),
        lambda: take(broker, "s"),
        lambda: PruneUnjudged("n2", [held[0][0].message_id]).run(broker),
    ):
        with pytest.raises(LostWritesError):
            step()


@pytest.mark.parametrize("has_left", [False, True])
def test_a_new_process_notices_that_its_predecessors_writes_are_lost(join, shared_redis, has_left):
    client = shared_redis.client
    broker = join()
    shared_redis.publish(successes(1))
    ((tag, key, _),) = read_and_judge(broker)
    replica = {name: client.dump(name) for name in client.scan_iter()}
    settle(broker, Settlement([Ack(tag, key)]))
    if has_left:
        Leave(sinks_ttl_ms=1).run(broker)

    restarted = join(flush=False)
    assert not steps.read(restarted, 10, after=FIRST_PENDING).messages
    for name, value in replica.items():
        client.restore(name, 0, value, replace=True)
    with pytest.raises(LostWritesError):
        steps.read(restarted, 10)
