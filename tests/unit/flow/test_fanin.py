from random import Random

from pipeline.flow.fanin import FanIn, Settlement
from pipeline.flow.record import Progress
from pipeline.flow.retry import RetryPolicy
from pipeline.flow.work import EventRef, Outcome, Result, Ticket


def test_fan_in_waits_for_every_part_and_spends_one_try_per_sink():
    fan_in, settlement = FanIn(RetryPolicy(3, 1, 300, Random(1))), Settlement()

    def hear(outcome, sink, kind, tries=0):
        fan_in.add(
            Result(outcome, outcome.name),
            [EventRef(Ticket("1-0"), "k", 6, sink, kind, tries, "")],
            settlement,
        )

    hear(Outcome.FAILED, "flaky", 1)
    hear(Outcome.FAILED, "flaky", 2)
    hear(Outcome.ACCEPTED, "flaky", 4)
    hear(Outcome.DEFERRED, "slow", 1, tries=2)
    hear(Outcome.REFUSED, "spent", 1, tries=2)
    assert not settlement.tickets()
    hear(Outcome.ACCEPTED, "fine", 1)
    assert settlement.passes[0].sinks == {
        "flaky": Progress(owed=3, tries=1, reply="FAILED"),
        "slow": Progress(owed=1, tries=2),
        "spent": Progress(1, 3, "REFUSED", "sink spent failed 3 tries; last reply: REFUSED"),
        "fine": Progress(reply="ACCEPTED"),
    }
    assert settlement.passes[0].delays.keys() == {"flaky", "spent"}
