"""The contract of a queue of parked work, which the broker and the disk buffer both pass."""

import time

import pytest

from pipeline.alerts.settings import AlertSettings
from pipeline.flow import NEVER
from pipeline.flow.record import Progress
from pipeline.flow.retry_window import Wanted
from pipeline.sinks.buffer.disk import DiskBuffer
from pipeline.sinks.buffer.rows import READY, URGENT, Stored
from tests.support.broker import end, read_and_judge, take_page
from tests.support.entries import make, to_bytes

BODIES = [to_bytes(make(n, to=f"d{n}")) for n in range(5)]
PLENTY = 10**9


@pytest.fixture(params=["broker", "buffer"])
def park(request, own, tmp_path):
    """Parks BODIES in order, each with its tries and delay. Those in `alerts` raised one."""

    def in_broker(*items, alerts=()):
        broker = request.getfixturevalue("join")()
        for number, (tries, delay) in enumerate(items):
            request.getfixturevalue("shared_redis").publish([BODIES[number]])
            rules = AlertSettings(consecutive_failures=int(number in alerts))
            ((tag, key, _),) = read_and_judge(broker, alerts=rules)
            end(broker, tag, key, delay, s=Progress(owed=1, tries=tries))
        return lambda wanted: take_page(broker, "s", wanted)

    def in_buffer(*items, alerts=()):
        buffer = own(DiskBuffer(tmp_path / "s.sqlite", create=True))
        for number, (tries, delay) in enumerate(items):
            kind, ready = (2, URGENT) if number in alerts else (1, READY)
            due = ready if delay is None else time.time() + delay
            buffer.add([Stored(None, due, tries, "", "key", kind, "", "id", BODIES[number])])
        return lambda wanted: buffer.take(wanted, time.time())

    return in_broker if request.param == "broker" else in_buffer


def numbers(taken):
    items = taken.rows.values() if hasattr(taken, "rows") else taken.retries
    return [BODIES.index(item.body) for item in items]


def test_the_least_tried_come_first_and_each_only_once(park):
    take = park((2, 0), (0, None), (1, 0), (0, None))
    first, rest = (take(Wanted(3, PLENTY)) for _ in range(2))
    assert (numbers(first), first.next_due_in) == ([1, 3, 2], 0)
    assert (numbers(rest), rest.next_due_in) == ([0], NEVER)


def test_the_item_that_reaches_the_bytes_is_the_last(park):
    take = park(*[(0, None)] * 5)
    assert numbers(take(Wanted(9, 1))) == [0]
    taken = take(Wanted(9, 2 * len(BODIES[0])))
    assert (numbers(taken), taken.next_due_in) == ([1, 2], 0)


def test_a_backoff_holds_and_its_end_is_known(park):
    taken = park((1, 600), (1, 60))(Wanted(9, PLENTY))
    assert not numbers(taken) and 30 < taken.next_due_in <= 60


def test_the_probe_is_the_newest_of_the_least_tried_that_are_due(park):
    take = park((1, 0), (1, 0), (2, 0), (0, 60))
    assert numbers(take(Wanted(1, PLENTY, is_probe=True))) == [1]


def test_alerts_come_first_however_often_they_were_tried(park):
    take = park((0, None), (5, 0), (0, None), (0, None), (1, 0), alerts=(1, 3))
    assert numbers(take(Wanted(1, PLENTY))) == [3]
    assert numbers(take(Wanted(9, PLENTY, only_alerts=True))) == [1]
    assert numbers(take(Wanted(9, PLENTY))) == [0, 2, 4]


def test_an_alert_is_the_probe_only_if_it_is_the_least_tried(park):
    take = park((1, 0), (1, 0), (2, 0), alerts=(1,))
    assert [numbers(take(Wanted(1, PLENTY, is_probe=True))) for _ in range(2)] == [[0], [1]]
