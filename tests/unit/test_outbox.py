from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.flow.batching import Triggers
from pipeline.flow.outbox import Limits, Outbox
from pipeline.flow.work import Consignment, Fate, Label, Parcel, Result

OK, FAILED, REFUSED = (Result(fate) for fate in (Fate.ACCEPTED, Fate.FAILED, Fate.REFUSED))
MODES = ["defer", "block", "drop"]


def parcels(count, start=0, tries=0, weight=10):
    labels = (Label(str(n), str(n), 1, "s", 1, tries, "") for n in range(start, start + count))
    return [Parcel(label, label.key, b"", 10, weight) for label in labels]


def outbox(when_full="defer", requests=10, lines=1):
    return Outbox(Triggers(lines, 10**6, 60, 0), Limits(requests, 100, 10**6, 2), when_full)


def fates(box):
    return Counter(result.fate for result, group in box.settled for _ in group)


def names(batches):
    return [parcel.event_id for batch in batches for parcel in batch]


def opened(when_full):
    box = outbox(when_full)
    box.add(Consignment(parcels(10, start=900)), 0)
    box.finish(FAILED, box.dispatch(0))
    box.dispatch(0)
    box.settled.clear()
    return box


@pytest.mark.parametrize("when_full", MODES)
def test_a_burst_to_a_healthy_sink_is_not_falling_behind(when_full):
    box = outbox(when_full)
    box.add(Consignment(parcels(900)), 0)
    for tick in range(90):
        box.finish(OK, box.dispatch(tick / 100))
        assert not box.behind
    assert fates(box) == {Fate.ACCEPTED: 900}


@pytest.mark.parametrize(
    ("when_full", "let_go"),
    [("defer", {Fate.DEFERRED: 800}), ("drop", {Fate.DROPPED: 800}), ("block", {})],
)
def test_a_hanging_sink_keeps_only_its_share(when_full, let_go):
    box = outbox(when_full)
    box.add(Consignment(parcels(900)), 0)
    assert len(box.dispatch(0)) == 10 and not box.dispatch(1.1)
    assert box.behind and fates(box) == let_go


def test_the_share_counts_the_window_that_small_events_hold():
    box = outbox()
    box.add(Consignment(parcels(50, weight=50_000)), 0)
    box.dispatch(0)
    box.dispatch(1.1)
    assert fates(box) == {Fate.DEFERRED: 30}


def test_no_batch_holds_more_than_the_share():
    box = outbox(lines=500)
    box.add(Consignment(parcels(200)), 0)
    box.flush()
    assert list(map(len, box.dispatch(0))) == [100]


def test_a_refused_batch_is_split_until_the_culprit_is_alone():
    box = outbox(lines=64)
    box.add(Consignment(parcels(64)), 0)
    while batches := box.dispatch(0):
        for batch in batches:
            box.finish(REFUSED if "41" in names([batch]) else OK, [batch])
    assert fates(box) == {Fate.ACCEPTED: 63, Fate.REFUSED: 1} and not box.circuit.is_open


def test_an_open_circuit_defers_all_but_the_brokers_probe():
    box = opened("defer")
    box.add(Consignment(parcels(5), parcels(5, 5), probes=parcels(1, 10)), 9)
    probes = box.dispatch(9)
    assert names(probes) == ["10"] and fates(box) == {Fate.DEFERRED: 10}
    box.finish(OK, probes)
    assert not box.circuit.is_open


def test_a_blocking_sink_probes_with_the_least_tried_newest_first():
    box = opened("block")
    box.add(Consignment(parcels(2), parcels(2, 2, tries=1) + parcels(1, 4, tries=5)), 0)
    assert not box.dispatch(1)
    assert [names(box.dispatch(now)) for now in (2, 4, 6, 8)] == [["1"], ["0"], ["3"], ["2"]]
    assert not box.settled


def test_a_dropping_sink_probes_with_a_fresh_event():
    box = opened("drop")
    box.add(Consignment(parcels(3), parcels(3, 3)), 5)
    assert names(box.dispatch(5)) == ["2"] and fates(box) == {Fate.DROPPED: 5}


@given(
    st.sampled_from(MODES),
    st.sampled_from([1, 7]),
    st.lists(st.one_of(st.integers(1, 150), st.sampled_from([OK, FAILED, REFUSED, None]))),
)
def test_every_event_is_settled_exactly_once_and_no_wake_up_spins(when_full, lines, steps):
    box, added, flying = outbox(when_full, lines=lines), 0, []
    for tick, step in enumerate(steps):
        now = tick * 0.4
        if isinstance(step, int):
            box.add(Consignment(parcels(step, added)), now)
            added += step
        elif step:
            box.finish(step, flying)
            flying = []
        flying += box.dispatch(now)
        assert len(flying) <= 10 and box.wake_at(now) > now
    box.surrender()
    box.abandon()
    box.finish(OK, flying)
    assert sorted(map(int, names(group for _, group in box.settled))) == list(range(added))
    assert box.waiting == box.sending == 0
