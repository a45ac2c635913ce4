from pipeline.flow.work import DeliveryTag, Event, EventRef, SinkEvents
from pipeline.stages.delivery.digests import Digests


def event(name, kind=2):
    return Event(
        EventRef(DeliveryTag(""), str(name), 1, "s", kind, 0, ""), f"{name}_{kind}", b"", 1, 1
    )


def single(digests, now, *events):
    """Returns the ids of the events that go as messages of their own."""
    usual, gathered = digests.sort(SinkEvents(list(events)), now)
    assert len(usual.fresh) + len(gathered) == len(events)
    return [each.id for each in usual.fresh]


def test_past_the_limit_alerts_wait_until_the_oldest_message_leaves_the_window():
    digests = Digests(after=2, window=60)
    assert single(digests, 0, event(0)) + single(digests, 50, event(1), event(2)) == ["0_2", "1_2"]
    assert digests.deferral(50).retry_after == 10


def test_a_storm_is_one_digest_for_each_window_and_a_quiet_window_ends_it():
    digests = Digests(after=2, window=60)
    assert len(single(digests, 0, *map(event, range(9)))) == 2
    assert single(digests, 60, event(10)) == [] and digests.deferral(60).retry_after == 60
    assert single(digests, 200, event(11), event(12)) == ["11_2", "12_2"]


def test_attempts_retries_and_entries_with_a_widespread_alert_are_never_gathered():
    digests = Digests(after=1, window=60)
    single(digests, 0, event(0))
    others = [event(0), event(1, kind=1), event(2, kind=256), event(2, kind=8)]
    assert single(digests, 1, *others, event(3)) == [each.id for each in others]


def test_what_comes_back_in_several_pages_is_one_digest():
    digests = Digests(after=1, window=60)
    usual, _ = digests.sort(SinkEvents(for_digest=[event(0), event(0, kind=1)]), 0)
    digests.sort(SinkEvents(for_digest=[event(1)]), 0.2)
    assert [each.id for each in usual.retries] == ["0_1"] and digests.send_at == 0.5
    assert [each.id for each in digests.take()] == ["0_2", "1_2"] and not digests.take()
