from pipeline.broker.housekeeping import Sweep
from pipeline.broker.overview import get_overview
from pipeline.broker.parking.retries import RequeueRetries
from pipeline.broker.records import inspect
from pipeline.broker.stream import dead_letters
from pipeline.flow.fanin import Settlement, Update
from pipeline.flow.record import Progress
from pipeline.flow.retry_window import Wanted
from pipeline.flow.work import Ack, Rejection
from tests.support.broker import end, read, read_and_judge, settle, take
from tests.support.entries import make, successes


def test_a_read_overshoots_the_byte_limit_by_four_entries_at_most(join, shared_redis):
    broker = join()
    shared_redis.publish(successes(40) + [make(n, data="x" * 100_000) for n in range(50)])
    page = read(broker, 1000, window_bytes=50_000)
    assert (len(page.messages), page.has_more) == (44, True)


def test_settling_twice_after_a_lost_reply_changes_nothing(join, shared_redis):
    broker = join()
    shared_redis.publish(successes(3))
    done, retried, bad = read_and_judge(broker)
    nack = Update(*retried[:2], {"s": Progress(owed=1, tries=1)}, {"s": 0})
    settlement = Settlement([Ack(*done[:2])], [nack], [Rejection(bad[0].message_id, "bad")])
    settle(broker, settlement)
    (retry,) = take(broker, "s")
    settle(broker, settlement)
    assert not take(broker, "s")
    for _ in range(2):
        end(broker, retry.tag, retry.tag.key, s=Progress(1, 2, "", "spent"))
    assert (shared_redis.dead_reasons(), shared_redis.length()) == (["bad", "spent"], 0)


def test_sinks_retry_apart_and_the_last_one_ends_the_entry(join, shared_redis):
    broker = join()
    shared_redis.publish(successes(1))
    ((id_, key, _),) = read_and_judge(broker)
    end(broker, id_, key, a=Progress(owed=1), b=Progress(owed=1))
    assert read_and_judge(broker) == []  # A restart does not read what is parked.
    (a,), (b,) = (take(broker, sink) for sink in "ab")
    end(broker, a.tag, key, a=Progress(1, 9, "", "a is spent"))
    assert (shared_redis.pending(), shared_redis.dead_reasons()) == (1, [])
    end(broker, b.tag, key, b=Progress())
    assert (shared_redis.pending(), shared_redis.dead_reasons()) == (0, ["a is spent"])


def test_a_record_lasts_until_the_ack_or_the_last_dead_letter_and_then_expires(join, shared_redis):
    broker = join()
    shared_redis.publish([make(1)] * 2)
    (id_, key, _), (copy, _, finding) = read_and_judge(broker)
    assert finding == "copy"
    settle(broker, Settlement([Ack(copy)]))
    end(broker, id_, key, fine=Progress(), s=Progress(1, 3, "", "spent"))

    shared_redis.publish([make(1)])
    ((id_, _, record),) = read_and_judge(broker)
    assert record.sinks == {"fine": Progress(), "s": Progress(owed=1)}
    settle(broker, Settlement([Ack(id_, key)]))
    assert inspect(broker, key).ttl_ms == -1

    dead_letters.remove(broker, [dead.id for dead in dead_letters.scan(broker)], replay=True)
    assert inspect(broker, key).ttl_ms > 0
    assert [finding for _, _, finding in read_and_judge(broker)] == ["copy"]


def test_an_entry_stays_until_every_other_group_has_finished_it(join, shared_redis):
    broker = join()
    client = shared_redis.client
    ids = shared_redis.publish(successes(3))
    client.xgroup_create("logmq", "audit", 0)
    client.xreadgroup("audit", "c", {"logmq": ">"}, count=2)
    client.xack("logmq", "audit", ids[1])
    settle(broker, Settlement([Ack(*row[:2]) for row in read_and_judge(broker)]))
    assert [id_ for id_, _ in client.xrange("logmq")] == [ids[0], ids[2]]
    assert get_overview(broker).backlog == 0

    client.xreadgroup("audit", "c", {"logmq": ">"})
    client.xack("logmq", "audit", ids[2])
    Sweep(rank=0).run(broker)
    assert [id_ for id_, _ in client.xrange("logmq")] == [ids[0]]


def test_a_replay_is_no_copy_of_a_message_that_another_group_keeps(join, shared_redis):
    broker = join()
    shared_redis.publish([make(1)])
    shared_redis.client.xgroup_create("logmq", "audit", 0)
    ((id_, _, _),) = read_and_judge(broker)
    settle(broker, Settlement(rejections=[Rejection(id_.message_id, "crashed a stage")]))
    dead_letters.remove(broker, [dead.id for dead in dead_letters.scan(broker)], replay=True)
    ((replay, _, record),) = read_and_judge(broker)
    assert record.id == replay.message_id


def test_a_copy_of_an_acked_entry_is_one_until_the_record_expires(join, shared_redis):
    broker = join(dedup_ttl=600)
    shared_redis.publish([make(1)])
    ((tag, key, _),) = read_and_judge(broker)
    settle(broker, Settlement([Ack(tag, key)]))
    shared_redis.publish([make(1)])
    assert [finding for _, _, finding in read_and_judge(broker)] == ["copy"]
    assert 500_000 < inspect(broker, key).ttl_ms <= 600_000


def test_a_retry_that_is_settled_twice_is_queued_once_and_keeps_its_last_reply(join, shared_redis):
    broker = join()
    shared_redis.publish([make(1)])
    ((tag, key, _),) = read_and_judge(broker)
    end(broker, tag, key, s=Progress(1, 1, "HTTP 503"))
    (first,) = take(broker, "s")
    end(broker, first.tag, key, s=Progress(1, 1))
    (second,) = take(broker, "s")
    end(broker, first.tag, key, s=Progress(1, 1))
    assert not take(broker, "s") and second.progress == Progress(1, 1, "HTTP 503")


def test_a_rejection_that_is_settled_twice_is_one_dead_letter(join, shared_redis):
    broker = join()
    shared_redis.publish([make(1)])
    shared_redis.client.xgroup_create("logmq", "audit", 0)  # It keeps the message on the stream.
    ((tag, _, _),) = read_and_judge(broker)
    for _ in range(2):
        settle(broker, Settlement(rejections=[Rejection(tag.message_id, "bad")]))
    assert shared_redis.dead_reasons() == ["bad"]


def test_a_retry_whose_record_is_lost_starts_over(join, shared_redis):
    broker = join()
    shared_redis.publish([make(1)])
    ((tag, key, _),) = read_and_judge(broker)
    end(broker, tag, key, s=Progress(owed=1))
    (retry,) = take(broker, "s")
    shared_redis.client.delete(f"{broker.prefix}r:{key}")
    end(broker, retry.tag, key, s=Progress())
    assert read_and_judge(broker) == [(tag, key, None)]


def test_a_parked_entry_that_a_new_group_reads_is_parked_again(join, shared_redis):
    broker = join()
    shared_redis.publish([make(1)])
    ((tag, key, _),) = read_and_judge(broker)
    end(broker, tag, key, s=Progress(owed=1))
    shared_redis.client.xgroup_destroy("logmq", "logmq")
    assert read_and_judge(broker) == [(tag, key, "parked")]
    assert read_and_judge(broker) == [] and len(take(broker, "s")) == 1


def test_only_the_retries_that_a_node_lost_go_back_and_they_keep_their_tries(join, shared_redis):
    broker = join()
    shared_redis.publish(successes(3))
    judged = read_and_judge(broker)
    for (tag, key, _), tries in zip(judged, (0, 5, 2), strict=True):
        end(broker, tag, key, s=Progress(1, tries))
    held, *_ = take(broker, "s")
    RequeueRetries([held.tag]).run(broker)
    assert [retry.progress.tries for retry in take(broker, "s")] == [2, 5]


def test_a_settlement_of_any_size_is_settled_whole(join, shared_redis):
    broker = join()
    shared_redis.publish(successes(3300))
    judged = read_and_judge(broker, count=3300)
    acks = [Ack(tag, key) for tag, key, _ in judged[:2100]]
    updates = [Update(tag, key, {"s": Progress(owed=1)}, {}) for tag, key, _ in judged[2100:3200]]
    rejections = [Rejection(tag.message_id, "bad") for tag, _, _ in judged[3200:]]
    settled = settle(broker, Settlement(acks, updates, rejections))
    assert (settled.acked, len(settled.dead_letters)) == (2100, 100)
    assert len(take(broker, "s", Wanted(2000, 10**9))) == shared_redis.length() == 1100
