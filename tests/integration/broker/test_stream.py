from pipeline.broker.housekeeping import Housekeeping
from pipeline.broker.ledger.records import inspect
from pipeline.broker.stream import dead_letters
from pipeline.broker.stream.read import StreamReader
from pipeline.broker.stream.settle import settle
from pipeline.broker.survey import survey
from pipeline.flow.fanin import Pass, Settlement
from pipeline.flow.record import Progress
from pipeline.flow.work import Ack, Rejection
from tests.support.broker import end, read_and_judge, take
from tests.support.entries import make, successes


def test_a_read_overshoots_the_byte_limit_by_four_entries_at_most(join, shared_redis):
    reader = StreamReader(join())
    shared_redis.publish(successes(40) + [make(n, data="x" * 100_000) for n in range(50)])
    reader.read(1, 1, 1)
    page = reader.read(1000, 10**9, room=50_000)
    assert (len(page.messages), page.more) == (44, True)


def test_settling_twice_after_a_lost_reply_changes_nothing(join, shared_redis):
    broker = join()
    shared_redis.publish(successes(3))
    done, retried, bad = read_and_judge(broker)
    nack = Pass(*retried[:2], {"s": Progress(owed=1, tries=1)}, {"s": 0})
    settlement = Settlement([Ack(*done[:2])], [nack], [Rejection(bad[0].message_id, "bad")])
    settle(broker, settlement)
    (retry,) = take(broker, "s")
    settle(broker, settlement)
    assert not take(broker, "s")
    for _ in range(2):
        end(broker, retry.ticket, retry.ticket.key, s=Progress(1, 2, "", "spent"))
    assert (shared_redis.dead_reasons(), shared_redis.length()) == (["bad", "spent"], 0)


def test_sinks_retry_apart_and_the_last_one_ends_the_entry(join, shared_redis):
    broker = join()
    shared_redis.publish(successes(1))
    ((id_, key, _),) = read_and_judge(broker)
    end(broker, id_, key, a=Progress(owed=1), b=Progress(owed=1))
    assert read_and_judge(broker) == []  # A restart does not read what is parked.
    (a,), (b,) = (take(broker, sink) for sink in "ab")
    end(broker, a.ticket, key, a=Progress(1, 9, "", "a is spent"))
    assert (shared_redis.pending(), shared_redis.dead_reasons()) == (1, [])
    end(broker, b.ticket, key, b=Progress())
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
    assert inspect(broker, key).ttl == -1

    dead_letters.remove(broker, [letter.id for letter in dead_letters.scan(broker)], replay=True)
    assert inspect(broker, key).ttl > 0
    assert [finding for _, _, finding in read_and_judge(broker)] == ["copy"]


def test_an_entry_stays_until_every_other_group_has_finished_it(join, shared_redis):
    broker, client = join(), shared_redis.client
    ids = shared_redis.publish(successes(3))
    client.xgroup_create("logmq", "audit", 0)
    client.xreadgroup("audit", "c", {"logmq": ">"}, count=2)
    client.xack("logmq", "audit", ids[1])
    settle(broker, Settlement([Ack(*row[:2]) for row in read_and_judge(broker)]))
    assert [id_ for id_, _ in client.xrange("logmq")] == [ids[0], ids[2]]
    assert survey(broker).backlog == 0

    client.xreadgroup("audit", "c", {"logmq": ">"})
    client.xack("logmq", "audit", ids[2])
    Housekeeping(broker).step(now=1)
    assert [id_ for id_, _ in client.xrange("logmq")] == [ids[0]]


def test_a_replay_is_no_copy_of_a_message_that_another_group_keeps(join, shared_redis):
    broker = join()
    shared_redis.publish([make(1)])
    shared_redis.client.xgroup_create("logmq", "audit", 0)
    ((id_, _, _),) = read_and_judge(broker)
    settle(broker, Settlement(rejections=[Rejection(id_.message_id, "crashed a stage")]))
    dead_letters.remove(broker, [letter.id for letter in dead_letters.scan(broker)], replay=True)
    ((replay, _, record),) = read_and_judge(broker)
    assert record.id == replay.message_id
