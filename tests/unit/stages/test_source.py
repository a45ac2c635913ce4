from pipeline.broker.relay.requests import Answer, Collected, Relayed
from pipeline.broker.script import Done
from pipeline.errors import LostWritesError, OutageError
from pipeline.flow.relay import Held
from pipeline.sources.interface import Arrivals
from pipeline.stages.core import Command, Failure
from pipeline.stages.source.core import QueueNews, Source
from tests.support.cores import configure, kinds, tell

ACKED = Collected(Answer(receipts={"1-0": "ack"}), None)


def new_source():
    """Returns a source that has relayed one message as 1-0, and is asking for its receipt."""
    core = Source(*configure(source={"url": "amqp://queue"}))
    steps = [QueueNews(arrivals=Arrivals([Held(7, b"{}")])), Collected(Answer(), None)]
    actions = [action for message in steps for action in tell(core, Command.RESUME, message)]
    actions += tell(core, Relayed(["1-0"])) + tell(core, now=1)
    assert kinds(actions) == ["CollectReceipts", "RelayMessages", "CollectReceipts"]
    return core, actions[-1]


def test_a_message_is_acked_at_its_receipt_and_the_receipt_is_deleted_after_that():
    core, _ = new_source()
    ack, collect = tell(core, ACKED, now=1) + tell(core, now=2)
    assert [message.tag for message in ack.messages] == [7]
    assert collect.question.handled_ids == ["1-0"]


def test_a_drain_ends_only_once_the_consumer_has_sent_the_last_ack():
    core, _ = new_source()
    tell(core, Command.DRAIN, ACKED, QueueNews(arrivals=Arrivals(), is_quiet=True), now=1)
    assert not core.is_finished
    tell(core, QueueNews(arrivals=Arrivals(), is_quiet=False), now=1)
    assert not core.is_finished
    tell(core, QueueNews(arrivals=Arrivals(), is_quiet=True), now=1)
    assert core.is_finished


def test_no_ack_goes_to_a_later_connection():
    core, _ = new_source()
    assert tell(core, ACKED, QueueNews(arrivals=Arrivals(is_fresh_start=True)), now=1) == []


def test_it_takes_no_messages_while_redis_is_out():
    core, request = new_source()
    assert core.is_taking(1)
    tell(core, Failure(request, OutageError("down")), now=1)
    assert not core.is_taking(1) and kinds(tell(core, now=2)) == ["CollectReceipts"]
    tell(core, ACKED, now=2)
    assert core.is_taking(2)


def test_a_copy_that_a_failover_lost_is_relayed_again():
    core, request = new_source()
    _, check = tell(core, Failure(request, LostWritesError()), now=1) + tell(core, Done(), now=1)
    assert check.question.checked_ids == ["1-0"]
    (relay,) = tell(core, Collected(Answer(lost_ids=["1-0"]), None), now=1)
    assert relay.bodies == [b"{}"]
