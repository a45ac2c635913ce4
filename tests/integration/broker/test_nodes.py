import pytest

from pipeline.alerts.settings import AlertSettings
from pipeline.broker.ledger.judge import Judge
from pipeline.broker.nodes.lease import Lease, NodeInfo
from pipeline.broker.stream.parked import put_back_all_but
from pipeline.broker.stream.settle import settle
from pipeline.broker.survey import survey
from pipeline.entry.parsing import parse
from pipeline.errors import FencedError
from pipeline.flow.fanin import Settlement
from pipeline.flow.record import Progress
from pipeline.flow.work import Ack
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
    assert eventually(lambda: lease.renew(take_over=True).taken_over) == {"n1": 1}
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
    assert [retry.ticket.key for retry in take(heir, "s")] == [parked[1]]
    assert not shared_redis.client.keys("*taken:n1") and list(survey(heir).nodes) == ["n2"]
