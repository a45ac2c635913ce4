from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.flow.batching import Triggers
from pipeline.flow.outbox import Limits, Outbox
from pipeline.flow.pace.rule import Pace
from pipeline.flow.work import Event, EventRef, Outcome, Result, SinkEvents

OK, FAILED, REFUSED = (
    Result(outcome) for outcome in (Outcome.ACCEPTED, Outcome.FAILED, Outcome.REFUSED)
)
THROTTLED = Result(Outcome.THROTTLED, "HTTP 429", is_overload=True)
OVERLOADED = Result(Outcome.FAILED, "HTTP 503", is_overload=True)
MODES = ["defer", "block", "drop"]


def events(count, start=0, tries=0, weight=10, urgent=False):
    keys = map(str, range(start, start + count))
    refs = (EventRef(key, key, 1, "s", 1, tries, "", urgent) for key in keys)
    return [Event(ref, ref.key, b"", 10, weight) for ref in refs]


def outbox(when_full="defer", requests=10, lines=1, rate_limit=0):
    limits = Limits(requests, 100, 10**6, 2)
    pace = Pace.of(requests, rate_limit)
    return Outbox(Triggers(lines, 10**6, 60, 0), limits, when_full, pace)


def outcomes_of(box):
    return Counter(result.outcome for result, group in box.ended for _ in group)


def names(batches):
    return [event.id for batch in batches for event in batch]


def opened(when_full):
    box = outbox(when_full)
    box.add(SinkEvents(events(10, start=900)), 0)
    box.finish(FAILED, box.dispatch(0), 0)
    box.dispatch(0)
    box.ended.clear()
    return box


@pytest.mark.parametrize("when_full", MODES)
def test_a_burst_to_a_healthy_sink_is_not_falling_behind(when_full):
    box = outbox(when_full)
    box.add(SinkEvents(events(900)), 0)
    for tick in range(90):
        box.finish(OK, box.dispatch(tick / 100), tick / 100)
        assert not box.behind
    assert outcomes_of(box) == {Outcome.ACCEPTED: 900}


@pytest.mark.parametrize(
    ("when_full", "outcomes"),
    [("defer", {Outcome.DEFERRED: 800}), ("drop", {Outcome.DROPPED: 800}), ("block", {})],
)
def test_a_hanging_sink_keeps_only_its_share(when_full, outcomes):
    box = outbox(when_full)
    box.add(SinkEvents(events(900)), 0)
    assert len(box.dispatch(0)) == 10 and not box.dispatch(1.1)
    assert box.behind and outcomes_of(box) == outcomes


def test_the_share_counts_the_window_that_small_events_hold():
    box = outbox()
    box.add(SinkEvents(events(50, weight=50_000)), 0)
    box.dispatch(0)
    box.dispatch(1.1)
    assert outcomes_of(box) == {Outcome.DEFERRED: 30}


def test_no_batch_holds_more_than_the_share():
    box = outbox(lines=500)
    box.add(SinkEvents(events(200)), 0)
    box.flush()
    assert list(map(len, box.dispatch(0))) == [100]


def test_a_refused_batch_is_split_until_the_culprit_is_alone():
    box = outbox(lines=64)
    box.add(SinkEvents(events(64)), 0)
    while batches := box.dispatch(0):
        for batch in batches:
            box.finish(REFUSED if "41" in names([batch]) else OK, [batch], 0)
    assert (
        outcomes_of(box) == {Outcome.ACCEPTED: 63, Outcome.REFUSED: 1} and not box.circuit.is_open
    )


def test_an_open_circuit_defers_all_but_the_brokers_probe():
    box = opened("defer")
    box.add(SinkEvents(events(5), events(5, 5), probes=events(1, 10)), 9)
    probes = box.dispatch(9)
    assert names(probes) == ["10"] and outcomes_of(box) == {Outcome.DEFERRED: 10}
    box.finish(OK, probes, 9)
    assert not box.circuit.is_open


def test_a_blocking_sink_probes_with_the_least_tried_newest_first():
    box = opened("block")
    box.add(SinkEvents(events(2), events(2, 2, tries=1) + events(1, 4, tries=5)), 0)
    assert not box.dispatch(1)
    assert [names(box.dispatch(now)) for now in (2, 4, 6, 8)] == [["1"], ["0"], ["3"], ["2"]]
    assert not box.ended


def test_a_dropping_sink_probes_with_a_fresh_event():
    box = opened("drop")
    box.add(SinkEvents(events(3), events(3, 3)), 5)
    assert names(box.dispatch(5)) == ["2"] and outcomes_of(box) == {Outcome.DROPPED: 5}


@given(
    st.sampled_from(MODES),
    st.sampled_from([1, 7]),
    st.lists(
        st.one_of(
            st.integers(1, 150), st.sampled_from([OK, FAILED, REFUSED, THROTTLED, OVERLOADED, None])
        )
    ),
)
def test_every_event_is_settled_exactly_once_and_no_wake_up_spins(when_full, lines, steps):
    box = outbox(when_full, lines=lines)
    added = 0
    flying = []
    for tick, step in enumerate(steps):
        now = tick * 0.4
        if isinstance(step, int):
            box.add(SinkEvents(events(step, added, urgent=step % 3 == 0)), now)
            added += step
        elif step:
            box.finish(step, flying, now)
            flying = []
        flying += box.dispatch(now)
        assert len(flying) <= 10 and box.wake_at(now) > now
    box.defer_waiting()
    box.defer_sending(0)
    box.finish(OK, flying, 0)
    assert sorted(map(int, names(group for _, group in box.ended))) == list(range(added))
    assert box.waiting == box.sending == 0


def test_the_newest_are_deferred_and_retries_go_before_fresh_events():
    box = outbox()
    box.add(SinkEvents(events(900), events(5, start=1000)), 0)
    assert names(box.dispatch(0)) == [*map(str, range(1000, 1005)), *map(str, range(5))]
    box.dispatch(1.1)
    assert min(map(int, names(group for _, group in box.ended))) == 95


@pytest.mark.parametrize(("when_full", "behind"), [("defer", True), ("drop", False)])
def test_a_drop_waits_longer_than_a_deferral_to_be_sure(when_full, behind):
    box = outbox(when_full)
    box.add(SinkEvents(events(900)), 0)
    box.dispatch(0)
    box.dispatch(0.9)
    assert box.behind is behind


def test_a_sink_stays_behind_until_half_its_share_is_free():
    box = outbox()
    box.add(SinkEvents(events(900)), 0)
    sending = box.dispatch(0)
    states = []
    box.dispatch(1.1)
    for _ in range(5):
        box.finish(OK, sending, 1.1)
        sending = box.dispatch(1.1)
        states.append(box.behind)
    assert states == [True] * 4 + [False]


def test_room_is_what_is_left_of_the_share():
    box = outbox()
    box.add(SinkEvents(events(70)), 0)
    assert box.room_for(events(50)) == 30
    box.add(SinkEvents(events(1, weight=10**6 - 755)), 0)
    assert box.room_for(events(50)) == 5


@pytest.mark.parametrize("lines", [1, 100])
def test_only_a_long_run_of_refused_events_opens_the_circuit(lines):
    def refuse_all(result):
        box = outbox(lines=lines, requests=1)
        box.add(SinkEvents(events(100)), 0)
        while batches := box.dispatch(0):
            box.finish(result, batches, 0)
        return outcomes_of(box)

    assert refuse_all(REFUSED) == {Outcome.REFUSED: 50, Outcome.DEFERRED: 50}
    assert refuse_all(Result(Outcome.TOO_LARGE)) == {Outcome.TOO_LARGE: 100}


@pytest.mark.parametrize(("result", "down_after"), [(THROTTLED, 5), (OVERLOADED, 2)])
def test_overload_counts_only_once_the_sink_has_accepted_nothing_for_a_while(result, down_after):
    box = outbox("block", requests=40)
    now = 0
    box.add(SinkEvents(events(1000)), 0)
    while now < down_after - 0.1:
        box.finish(result, box.dispatch(now), now)
        now += 0.05
    assert outcomes_of(box).keys() == {result.outcome} and not box.circuit.is_open
    assert 40 < outcomes_of(box)[result.outcome] < 70
    box.dispatch(down_after + 0.1)
    assert box.circuit.is_open
    box.finish(result, box.dispatch(down_after + 3), down_after + 3)
    assert box.ended[-1][0].outcome is Outcome.FAILED


def test_a_sink_that_accepts_some_is_never_down():
    box = outbox("block", requests=40)
    box.add(SinkEvents(events(1000)), 0)
    for now in range(30):
        batches = box.dispatch(now)
        box.finish(THROTTLED, batches[1:], now)
        box.finish(OK, batches[:1], now)
    assert outcomes_of(box).keys() == {Outcome.THROTTLED, Outcome.ACCEPTED}
    assert not box.circuit.generation


@pytest.mark.parametrize("lines", [1, 5])
def test_with_a_backlog_alerts_go_first_and_are_the_last_to_be_dropped(lines):
    box = outbox("drop", requests=1, lines=lines)
    box.add(SinkEvents(events(500), events(5, 500)), 0)
    sending = box.dispatch(0)
    box.add(SinkEvents(events(50, 600) + events(lines, 900, urgent=True)), 0)
    box.dispatch(1.1)
    box.finish(OK, sending, 1.1)
    assert names(box.dispatch(1.1)) == [str(900 + n) for n in range(lines)]


def test_without_a_backlog_alerts_stay_in_their_batch():
    box = outbox(lines=10)
    box.add(SinkEvents(events(9) + events(1, 9, urgent=True)), 0)
    assert list(map(len, box.dispatch(0))) == [10]


def test_an_alert_that_has_to_wait_does_so_in_the_broker():
    box = outbox(requests=1, rate_limit=0.1)
    box.add(SinkEvents(events(3, urgent=True)), 0)
    box.finish(OK, box.dispatch(0), 0)
    assert not box.dispatch(0.9) and box.waiting == 2 and box.wake_at(0.9) < 1.1
    assert not box.dispatch(1.1) and outcomes_of(box)[Outcome.DEFERRED] == 2


@pytest.mark.parametrize(("entries", "max_sends"), [(9, 10**6), (12, 40), (300, 130)])
def test_retries_in_an_outage_are_paced_unless_only_a_few_entries_fail(entries, max_sends):
    box = outbox("block", requests=100)
    sends = 0
    box.add(SinkEvents(events(entries)), 0)
    for tick in range(190):
        box.finish(OVERLOADED, batches := box.dispatch(tick / 100), tick / 100)
        box.add(SinkEvents(retries=[event for (event,) in batches]), tick / 100)
        sends += len(batches)
    assert sends <= max_sends and (entries > 9 or sends == 190 * entries)
    box.dispatch(2.1)
    assert box.circuit.is_open == (entries > 9)
