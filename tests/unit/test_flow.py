from dataclasses import dataclass
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.flow import NEVER
from pipeline.flow.batching import BatchQueue, Triggers
from pipeline.flow.circuit import PROBE_INTERVAL, Circuit
from pipeline.flow.fanin import FanIn, Settlement
from pipeline.flow.parked import RetryWindow, Taken, Wanted
from pipeline.flow.quarantine import CrashHistory, Quarantine
from pipeline.flow.record import Progress
from pipeline.flow.retry import RetryPolicy
from pipeline.flow.window import Window
from pipeline.flow.work import EventRef, Outcome, Result, Ticket


@dataclass
class Item:
    size: int


def test_a_full_window_reopens_only_when_a_useful_share_is_free():
    window = Window(entries=100, size=10**6, refill=1000)
    window.hold({str(n): 1 for n in range(100)})
    window.release([str(n) for n in range(24)] * 2)
    assert window.room() == (0, 0)
    window.release(["24"])
    assert window.room() == (25, 10**6 - 75)


def test_bytes_exhaust_the_window_too():
    window = Window(entries=100, size=1000, refill=1)
    window.hold({"large": 5000, "small": 1})
    window.release(["small"])
    assert window.exhausted
    window.release(["large"])
    assert window.room() == (100, 1000)


def test_each_trigger():
    queue = BatchQueue(Triggers(items=3, bytes=100, timeout=10, idle_timeout=4))
    assert queue.due_at() == NEVER
    queue.extend([Item(1)], now=0)
    assert queue.due_at() == 4
    queue.extend([Item(1)], now=7)
    assert queue.due_at() == 10 and not queue.take(9.9)
    queue.extend([Item(1), Item(60), Item(60)], now=8)
    assert [len(queue.take(8)) for _ in range(3)] == [3, 1, 0]
    queue.flush()
    queue.extend([Item(1)], now=8)
    assert len(queue.take(8)) == 2


@given(st.lists(st.integers(1, 150)), st.integers(1, 5))
def test_batches_keep_order_and_limits(sizes, most):
    queue = BatchQueue(Triggers(most, 100, timeout=0, idle_timeout=0))
    queue.extend([Item(size) for size in sizes], 0)
    batches = [[item.size for item in batch] for batch in iter(lambda: queue.take(0), [])]
    assert [size for batch in batches for size in batch] == sizes and queue.bytes == 0
    assert all(len(b) == 1 or (len(b) <= most and sum(b) <= 100) for b in batches)


@pytest.mark.parametrize(
    ("tries", "retry_after", "low", "high"),
    [(1, 0, 0.75, 1), (4, 0, 6, 8), (10**6, 0, 225, 300), (1, 40, 40, 40), (1, 1e9, 3600, 3600)],
)
def test_backoff_doubles_with_jitter_and_yields_to_retry_after(tries, retry_after, low, high):
    policy = RetryPolicy(20, 1, 300, Random(1))
    ref = EventRef(Ticket("1-0"), "k", 1, "s", 1, tries - 1, "")
    delays = {
        policy.next_try(ref, Result(Outcome.FAILED, "", retry_after)).delay for _ in range(20)
    }
    assert low <= min(delays) <= max(delays) <= high and (len(delays) > 1) == (low < high)


def test_only_a_run_of_different_entries_opens_the_circuit():
    circuit = Circuit()
    for key in ["same"] * 50 + list("abcdefgh"):
        circuit.failed(key)
    circuit.succeeded()
    for key in "abcdefghi":
        circuit.failed(key)
    assert not circuit.is_open
    circuit.failed("j")
    assert circuit.is_open
    circuit.succeeded()
    assert not circuit.learn(1) and not circuit.is_open  # Old news cannot reopen it.


class Endless:
    """A queue that always has what is wanted."""

    def take(self, wanted):
        self.wanted = wanted
        items = dict.fromkeys(range(wanted.count), 1)
        return Taken(items, items, 0)


def test_retries_speed_up_only_as_they_come_back():
    window, counts = RetryWindow(200, 10**6, 1, Circuit()), []
    for _ in range(5):
        taken = window.read(Endless(), now=0).items
        counts.append(len(taken))
        assert window.read_at() == NEVER
        window.release(taken, now=0)
    assert counts == [32, 64, 128, 200, 200]
    window.note_unsent(now=0)
    assert (window.read_at(), len(window.read(Endless(), now=1).items)) == (1, 32)


def test_an_open_circuit_reads_one_probe_at_a_time():
    window, queue = RetryWindow(200, 999, 1, Circuit()), Endless()
    window.circuit.learn(1)
    probe = window.read(queue, now=0).items
    assert queue.wanted == Wanted(1, 999, probe=True) and window.read_at() == NEVER
    window.release(probe, now=5)
    assert window.read_at() == 5 + PROBE_INTERVAL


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


@given(st.integers(0, 999))
def test_quarantine_blames_the_culprit_alone(culprit):
    history, ids = CrashHistory(), [str(n) for n in range(1000)]
    for _ in range(20):
        quarantine = Quarantine(history.crashes_by_id() or {}, until=1)
        if blamed := [id_ for id_ in ids if quarantine.is_culprit(id_)]:
            break
        quarantine.add((id_, None) for id_ in ids)
        while history.crashes_by_id() is not None:
            suspects = [id_ for id_, _ in quarantine.next_suspects(barriers=2)]
            history.suspect(suspects)
            if str(culprit) in suspects:
                break
            assert (
                not quarantine.count_barriers(1)
                and not quarantine.next_suspects(2)
                and quarantine.count_barriers(1)
            )
        history.crashed(worked_for=0, in_outage=False)
    assert (blamed, history.crashes) == ([str(culprit)], 6)


def test_restarts_back_off_and_a_calm_spell_is_remembered():
    history = CrashHistory()
    delays = [history.crashed(0, in_outage=False) for _ in range(7)]
    assert delays == [0.1, 0.2, 0.4, 0.8, 1.6, 3, 3]
    history.suspect(["stuck"])
    history.crashed(0, in_outage=True)
    assert history.crashes_by_id() == {}
    assert history.crashed(60, in_outage=False) == 0.1 and history.crashes_by_id() is None
