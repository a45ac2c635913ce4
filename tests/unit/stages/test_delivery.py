from random import Random

import pytest

from pipeline.erasure.scope import ERASED, Erasure, hash_tenant
from pipeline.errors import EntryError
from pipeline.events.routing import Router
from pipeline.flow.pace.rule import Pace
from pipeline.flow.work import Outcome, Result, SinkEvents
from pipeline.sinks.buffer.requests import BufferReply
from pipeline.stages.core import Command, Failure
from pipeline.stages.delivery.core import Delivery
from pipeline.stages.delivery.sender import SendsEnded
from pipeline.stages.frames import Checkpoint, Signals, ToDelivery
from tests.support.cores import configure, entry, kinds, tell

ACCEPTED = Result(Outcome.ACCEPTED)


def new_delivery(**sink):
    """Returns it with a frame of two events, of which it can send one at a time."""
    settings, plan = configure(sink | {"concurrency": 1}, procs={"shards": 2}, shutdown_timeout=9)
    core = Delivery(
        settings, plan, 0, pacers={"s0": Pace.of(1)}, checkpoint_wait=1, random=Random(1)
    )
    router = Router(settings.sinks, "")
    events = [event for n in (1, 2) for event in router.events_for(entry(n), f"k{n}", None)]
    return core, ToDelivery({"s0": SinkEvents(events)})


def outcomes(send):
    return [(result.outcome, len(refs)) for result, refs in send.frame.outcomes]


def test_outcomes_gather_while_requests_are_open():
    core, frame = new_delivery()
    (first,) = tell(core, frame)
    (second,) = tell(core, SendsEnded("s0", [(first.batches[0], ACCEPTED)]))
    (report,) = tell(core, SendsEnded("s0", [(second.batches[0], ACCEPTED)]))
    assert outcomes(report) == [(Outcome.ACCEPTED, 2)]


def test_a_stop_defers_what_waits_and_at_its_timeout_what_is_being_sent():
    core, frame = new_delivery()
    tell(core, frame, Command.DRAIN)
    (waiting,) = tell(core, now=2) + tell(core, now=2.1)
    (sending,) = tell(core, Command.STOP, now=9)
    assert outcomes(waiting) == outcomes(sending) == [(Outcome.DEFERRED, 1)] and core.is_finished


def test_an_erasure_applies_once_its_checkpoint_has_come_from_every_shard():
    core, frame = new_delivery()
    (sends,) = tell(core, frame)
    checkpoint = Checkpoint(7, [Erasure(hash_tenant("acme"), "9-0", 9)])
    assert tell(core, ToDelivery(signals=Signals(checkpoint=checkpoint))) == []
    tell(core, ToDelivery(signals=Signals(checkpoint=checkpoint)))
    (report,) = tell(core, SendsEnded("s0", [(sends.batches[0], Result(Outcome.FAILED))]))
    assert [(result, len(refs)) for result, refs in report.frame.outcomes] == [(ERASED, 2)]
    assert report.frame.checkpoint_ids == [7]


def test_a_buffered_event_is_accepted_only_once_the_disk_has_it():
    core, frame = new_delivery(buffer="disk")
    assert kinds(tell(core, BufferReply("s0", is_done=True), frame)) == ["AddRows"]
    *_, report = tell(core, BufferReply("s0", is_done=True))
    assert outcomes(report) == [(Outcome.ACCEPTED, 2)]


def test_what_a_failing_disk_cannot_take_goes_back_to_the_broker():
    core, frame = new_delivery(buffer="disk")
    tell(core, BufferReply("s0", is_done=True), frame)
    *_, report = tell(core, BufferReply("s0", has_failed=True))
    assert outcomes(report) == [(Outcome.DEFERRED, 2)]


def test_an_unexpected_error_of_a_buffer_ends_the_process():
    core, _ = new_delivery(buffer="disk")
    with pytest.raises(EntryError):
        tell(core, Failure(None, EntryError("a trigger refused the row")))
