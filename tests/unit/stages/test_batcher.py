from random import Random

import pytest

from pipeline.broker.housekeeping import Forgotten, Swept
from pipeline.broker.nodes.lease import Renewal
from pipeline.broker.overview import Overview
from pipeline.broker.script import Done
from pipeline.broker.stream.read import Message, Page
from pipeline.errors import FencedError, OutageError
from pipeline.flow.quarantine import Quarantine
from pipeline.flow.work import DeliveryTag
from pipeline.stages.batcher.core import Batcher
from pipeline.stages.batcher.membership import Identity
from pipeline.stages.batcher.saver import Saver
from pipeline.stages.core import Command, Failure
from pipeline.stages.frames import ToBatcher
from pipeline.stages.status import Status
from pipeline.store.jobs import Saved, StoreChecked, StoreFailed
from tests.support.cores import configure, kinds, tell
from tests.support.entries import make, to_bytes

RENEWAL = Renewal(1000, 0, 0, 0, has_dead_nodes=False, has_changes=False, has_kept=True)
CHORES = [RENEWAL, Overview(1000, 0, 0, 0), Forgotten("0"), Swept(), Done()]


def page(*numbers, **fields):
    return Page([Message(f"1-{n}", to_bytes(make(n)), 1) for n in numbers], **fields)


def new_batcher(suspicions=None, **table):
    """Returns a batcher that has its lease and no pending messages, and has asked for new ones."""
    settings, plan = configure(store={"url": "postgres://store"}, **table)
    core = Batcher(settings, plan, Identity(1, ""), Quarantine.after(suspicions, 0), Random(1))
    assert kinds(tell(core)) == ["CheckStore", "RenewLease"]
    requests = [request for reply in CHORES for request in tell(core, reply)]
    assert kinds(requests) == [
        "GetOverview",
        "ForgetStreaks",
        "Sweep",
        "RequeueRetries",
        "ReadStream",
    ]
    (read,) = tell(core, StoreChecked(), page())
    assert (requests[-1].after, read.after) == ("0", None)
    return core


def test_an_entry_goes_to_a_shard_only_once_it_is_saved():
    core = new_batcher()
    assert kinds(tell(core, page(1, 2))) == ["SaveBatch"]
    assert tell(core, StoreFailed(OutageError("down"))) == []
    assert core.status.outages["store"].error == "down"
    (send,) = tell(core, Saved(1))
    assert [entry.attempt_id for entry in send.frame.entries] == ["1", "2"]
    assert not core.status.outages


def test_a_bad_entry_and_one_that_the_store_refuses_go_straight_to_the_collector():
    core = new_batcher()
    _, report = tell(core, Page([*page(1).messages, Message("1-2", b"{", 1)]))
    (refusal,) = tell(core, Saved(1, {"1-1": "too long"}))
    rejected = [r.message_id for send in (report, refusal) for r in send.frame.rejections]
    assert rejected == ["1-2", "1-1"]


def test_on_a_backlog_it_asks_for_the_next_page_before_it_parses_the_last():
    core = new_batcher()
    assert kinds(tell(core, page(1, has_more=True))) == ["ReadAhead"]
    assert core.wake_at(0) == 0 and kinds(tell(core)) == ["SaveBatch"]


def test_a_full_window_stops_reading_and_flushes_until_credit_comes():
    core = new_batcher(flow={"window": 2})
    assert kinds(tell(core, page(1, 2, has_more=True))) == ["SaveBatch"]
    (send,) = tell(core, Saved(1))
    assert send.frame.signals.flush and tell(core, now=0.5) == []
    (read,) = tell(core, ToBatcher([DeliveryTag("1-1")]), now=0.5)
    assert read.count == 1


def test_after_a_lost_reply_it_reads_its_pending_messages_but_not_those_that_it_holds():
    core = new_batcher()
    _, read = tell(core, page(1)) + tell(core, now=0.1)
    assert tell(core, Failure(read, OutageError("reset")), now=0.1) == []
    assert kinds(tell(core, now=0.4)) == ["RenewLease"]
    *_, read = [a for reply in (*CHORES[:2], *CHORES[3:]) for a in tell(core, reply, now=0.4)]
    assert read.after == "0" and core.status.outages
    assert kinds(tell(core, page(1, 2), now=0.4)) == ["ReadAhead"] and not core.status.outages
    _, save = tell(core, Saved(1), now=0.4)
    assert [entry.attempt_id for entry in save.entries] == ["2"]


def test_a_node_that_has_lost_its_lease_ends():
    with pytest.raises(FencedError):
        tell(new_batcher(), Failure(None, FencedError()))


@pytest.mark.parametrize(("command", "last"), [(Command.STOP, ["Leave"]), (Command.DRAIN, [])])
def test_it_finishes_once_its_window_is_empty_and_leaves_only_at_a_stop(command, last):
    core = new_batcher()
    assert kinds(tell(core, page(1), command) + tell(core, Saved(1))) == ["SaveBatch", "ToShard"]
    assert not core.is_finished
    assert kinds(tell(core, ToBatcher([DeliveryTag("1-1")]))) == last
    tell(core, *[Done()] * len(last))
    assert core.is_finished


def test_suspects_are_named_before_they_are_parsed_and_cleared_by_their_checkpoint():
    core = new_batcher(suspicions={})
    assert tell(core, page(1)) == [] and core.status.to_heartbeat(0).suspects == ["1-1"]
    assert tell(core) == [] and kinds(tell(core, Command.TRY_SUSPECTS)) == ["SaveBatch"]
    (send,) = tell(core, Saved(1))
    tell(core, ToBatcher(checkpoint_ids=[send.frame.signals.checkpoint.id]))
    assert core.status.to_heartbeat(0).suspects == []


def test_it_reads_even_if_redis_is_so_slow_that_the_lease_is_always_due():
    core = new_batcher()
    assert kinds(tell(core, page(), now=2)) == ["CheckStore", "RenewLease"]
    replies = [RENEWAL, Overview(1000, 0, 0, 0), Swept(), page()]
    requests = [a for n, reply in enumerate(replies, 3) for a in tell(core, reply, now=n)]
    assert kinds(requests) == ["GetOverview", "Sweep", "ReadStream", "RenewLease"]


def test_an_outage_that_began_in_a_rare_chore_ends_with_the_next_read():
    core = new_batcher()
    tell(core, page(), now=11)
    (forget,) = tell(core, RENEWAL, now=11)[1:] + tell(core, CHORES[1], now=11)
    tell(core, Failure(forget, OutageError("reset")), now=11)
    tell(core, now=12)
    for reply in (*CHORES[:2], *CHORES[3:]):
        tell(core, reply, now=12)
    assert "redis" in core.status.outages
    tell(core, page(1, has_more=True), now=12)
    assert "redis" not in core.status.outages


def test_a_slow_step_of_retention_alone_is_no_outage():
    saver = Saver(configure(store={"retention_days": 1})[0], Status(), actions := [])
    saver.step(0, 10**9)
    saver.receive(StoreChecked(), 0)
    for now in (3, 30):
        saver.step(now, 10**9)
    assert kinds(actions) == ["CheckStore", "Expire"] and not saver.outage


def test_a_step_of_retention_that_never_ends_is_warned_of():
    saver = Saver(configure(store={"retention_days": 1})[0], status := Status(), [])
    for now in (0, 599):
        saver.step(now, 10**9)
    assert not status.warnings
    saver.step(601, 10**9)
    assert "may be stuck" in status.warnings["retention"]
