from pipeline.broker.health.judge import Judged
from pipeline.broker.nodes.order import OrderLimit, Stuck
from pipeline.broker.script import Done
from pipeline.errors import OutageError
from pipeline.flow.record import Record
from pipeline.stages.core import Failure
from pipeline.stages.frames import Signals, ToShard
from pipeline.stages.shard import Shard
from tests.support.alerts import THRESHOLD
from tests.support.cores import configure, entry, kinds, tell


def new_shard(**sink):
    return Shard(*configure(sink), index=0)


def test_each_finding_decides_where_its_entry_goes():
    core = new_shard(topics=["alert.*"])
    assert kinds(tell(core, ToShard([entry(n) for n in range(4)]))) == ["JudgeEntries"]
    events, report = tell(core, Judged({1: "copy", 2: "parked", 3: Record(1, raised=THRESHOLD)}))
    assert [event.ref.tag.message_id for event in events.frame.sinks["s0"].fresh] == ["1-3"]
    assert [(a.tag.message_id, bool(a.key)) for a in report.frame.acks] == [
        ("1-0", True),
        ("1-1", False),
    ]
    assert [tag.message_id for tag in report.frame.released] == ["1-2"]
    assert [line.event for line in core.status.log_lines] == ["alert"]


def test_it_repeats_the_same_request_through_an_outage_and_starts_no_other():
    core = new_shard()
    (request,) = tell(core, ToShard([entry(1)]), ToShard([entry(2)]))
    assert tell(core, Failure(request, OutageError("down"))) == [] and core.status.outages
    assert tell(core, now=core.wake_at(0)) == [request]
    assert kinds(tell(core, Judged({}))) == ["ToDelivery", "JudgeEntries"]
    assert not core.status.outages


def test_beside_a_peer_it_judges_only_up_to_that_peers_first_entry():
    core = new_shard()
    batch = ToShard([entry(1), entry(3)], signals=Signals(flush=True), has_peers=True)
    assert kinds(tell(core, batch)) == ["CheckOrder"]
    (judge,) = tell(core, OrderLimit(before_id="1-2"))
    events, check = tell(core, Judged({}))
    assert (len(judge.entries), events.frame.signals, check.next_id) == (1, None, "1-3")

    assert tell(core, OrderLimit(before_id="1-2")) == []
    assert kinds(tell(core, now=core.wake_at(0))) == ["CheckOrder"]
    stuck = OrderLimit(before_id="1-2", stuck=Stuck("peer", ["1-2"]))
    assert kinds(tell(core, stuck, now=5) + tell(core, Done(), now=5)) == [
        "JudgeForPeer",
        "CheckOrder",
    ]
    _, events = tell(core, OrderLimit(), now=5) + tell(core, Judged({}), now=5)
    assert events.frame.signals.flush
