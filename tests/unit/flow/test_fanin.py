from random import Random

from pipeline.flow.fanin import FanIn, Settlement
from pipeline.flow.record import Progress
from pipeline.flow.retry import RetryPolicy
from pipeline.flow.work import DeliveryTag, EventRef, Outcome, Result


def test_fan_in_waits_for_every_part_and_spends_one_try_per_sink():
    fan_in = FanIn(RetryPolicy(3, 1, 300, Random(1)))
    settlement = Settlement()

    def hear(outcome, sink, kind, tries=0):
        fan_in.add(
            Result(outcome, outcome.name),
            [EventRef(DeliveryTag("1-0"), "k", 6, sink, kind, tries, "")],
            settlement,
        )

    hear(Outcome.FAILED, "flaky", 1)
    hear(Outcome.FAILED, "flaky", 2)
    hear(Outcome.ACCEPTED, "flaky", 4)
    hear(Outcome.DEFERRED, "slow", 1, tries=2)
    hear(Outcome.REFUSED, "spent", 1, tries=2)
    assert not settlement.tags()
    hear(Outcome.ACCEPTED, "fine", 1)
    assert settlement.updates[0].sinks == {
        "flaky": Progress(owed=3, tries=1, reply="FAILED"),
        "slow": Progress(owed=1, tries=2),
        "spent": Progress(1, 3, "REFUSED", "sink spent failed 3 tries; last reply: REFUSED"),
        "fine": Progress(reply="ACCEPTED"),
    }
    assert settlement.updates[0].delays.keys() == {"flaky", "spent"}


def conclude(tag, *results):
    fan_in = FanIn(RetryPolicy(9, 1, 300, Random(1)))
    settlement = Settlement()
    for n, result in enumerate(results):
        fan_in.add(result, [EventRef(tag, "k", len(results), "s", 2**n, 0, "")], settlement)
    return settlement


def test_an_accepted_retry_is_no_ack_since_other_sinks_may_wait():
    settlement = conclude(DeliveryTag("1-0", "k", "s", "a1"), Result(Outcome.ACCEPTED, "ok"))
    assert not settlement.acks and settlement.updates[0].sinks == {"s": Progress(reply="ok")}


def test_the_longest_retry_after_of_an_entrys_events_holds():
    failures = [Result(Outcome.FAILED, "", retry_after) for retry_after in (0, 90, 30)]
    assert conclude(DeliveryTag("1-0"), *failures).updates[0].delays == {"s": 90}
