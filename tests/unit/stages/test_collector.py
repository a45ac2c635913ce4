from random import Random

from pipeline.broker.script import Done
from pipeline.broker.stream.fetch import Fetched
from pipeline.broker.stream.settle import NewDeadLetter, Settled
from pipeline.entry.partition import MAIN
from pipeline.errors import OutageError
from pipeline.flow.work import Ack, DeliveryTag, EventRef, Outcome, Result, Told
from pipeline.sinks.buffer.rows import SPENT, Stored
from pipeline.sinks.buffer.spent import Spent
from pipeline.stages.collector.core import Collector
from pipeline.stages.core import Command, Failure
from pipeline.stages.frames import ToCollector
from tests.support.cores import configure, kinds, tell

TAG = DeliveryTag("1-0")


def new_collector():
    return Collector(*configure({}, broker={"max_deliveries": 1}), MAIN, Random(1))


def test_credit_follows_the_ack_even_through_an_outage_and_a_stop_waits_for_it():
    core = new_collector()
    (settle,) = tell(core, ToCollector(acks=[Ack(TAG, "key")]))
    assert tell(core, Failure(settle, OutageError("down"))) == []
    assert tell(core, ToCollector(acks=[Ack(DeliveryTag("2-0"))]), now=1) == [settle]
    credit, later = tell(core, Settled(acked=1), now=1)
    assert credit.frame.tags == [TAG] and later.acked_ids == ["2-0"]
    assert tell(core, Command.STOP) == [] and not core.is_finished
    assert tell(core, Settled(acked=1)) == [] and core.is_finished


def test_a_dead_letter_has_its_message_fetched_and_is_logged_once():
    core = new_collector()
    ref = EventRef(TAG, "key", 1, "s0", 1, 0, "acme\tdes\tatt")
    steps = [
        ToCollector([(Result(Outcome.FAILED, "HTTP 500"), [ref])]),
        Settled(needs_body=[TAG]),
        Fetched({"1-0": {b"body": b"{}"}}),
        Settled(dead_letters=[NewDeadLetter(TAG, "spent")]),
    ]
    actions = [action for message in steps for action in tell(core, message)]
    assert kinds(actions) == ["Settle", "FetchMessages", "SettleDeadLetters", "ToBatcher"]
    (line,) = core.status.log_lines
    assert (line.event, line.fields["attempt_id"]) == ("dead_lettered", "att")


def test_a_spent_event_is_dead_lettered_once_though_a_full_disk_keeps_it():
    core = new_collector()
    spent = Spent([Stored(1, SPENT, 3, "HTTP 500", "key", 1, "acme\tdes\tatt", "id", b"{}")])
    steps = [ToCollector(spent_buffers=["s0"]), spent, Done()]
    _, first, delete = [action for message in steps for action in tell(core, message)]
    assert tell(core, Failure(delete, OutageError("the disk is full"))) == []
    _, second = tell(core, now=core.wake_at(0)) + tell(core, spent, now=1)
    assert (first.bodies, second.bodies) == ([b"{}"], [])
    assert kinds(tell(core, Done(), now=1)) == ["DeleteSpent"]
    assert core.status.counts["dead_letters",] == 1


def test_a_stop_in_an_outage_does_not_wait_to_note_who_was_told():
    core = new_collector()
    (note,) = tell(core, ToCollector(told=[Told("k_2", "s")]))
    tell(core, Failure(note, OutageError("down")), Command.STOP)
    assert tell(core, now=1) == [note] and not core.is_finished
    tell(core, Failure(note, OutageError("down")), now=1)
    assert core.is_finished
