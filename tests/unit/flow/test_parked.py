from pipeline.flow import NEVER
from pipeline.flow.circuit import PROBE_INTERVAL, Circuit
from pipeline.flow.parked import RetryWindow, Taken, Wanted


class Endless:
    """A queue that always has what is wanted."""

    def take(self, wanted):
        self.wanted = wanted
        items = dict.fromkeys(range(wanted.count), 1)
        return Taken(items, items, 0)


def test_retries_speed_up_only_as_they_come_back():
    window = RetryWindow(200, 10**6, 1, Circuit())
    counts = []
    for _ in range(5):
        taken = window.read(Endless(), now=0).items
        counts.append(len(taken))
        assert window.read_at() == NEVER
        window.release(taken, now=0)
    assert counts == [32, 64, 128, 200, 200]
    window.note_unsent(now=0)
    assert (window.read_at(), len(window.read(Endless(), now=1).items)) == (1, 32)


def test_an_open_circuit_reads_one_probe_at_a_time():
    window = RetryWindow(200, 999, 1, Circuit())
    queue = Endless()
    window.circuit.learn(1)
    probe = window.read(queue, now=0).items
    assert queue.wanted == Wanted(1, 999, probe=True) and window.read_at() == NEVER
    window.release(probe, now=5)
    assert window.read_at() == 5 + PROBE_INTERVAL


def test_a_probe_with_nothing_to_send_does_not_delay_the_next():
    window = RetryWindow(200, 999, 1, Circuit())
    window.circuit.learn(1)
    probe = window.read(Endless(), now=0).items
    window.note_void()
    window.release(probe, now=5)
    assert window.read_at() == 5
    window.release(window.read(Endless(), now=5).items, now=6)
    assert window.read_at() == 6 + PROBE_INTERVAL


def test_retries_keep_within_their_share_of_bytes_and_the_room_given():
    window = RetryWindow(200, 10, 1, Circuit())
    queue = Endless()
    window.read(queue, now=0, room=(10, 7))
    assert queue.wanted == Wanted(10, 7) and window.read_at() == NEVER


def test_a_window_that_is_nearly_full_still_reads_alerts():
    window = RetryWindow(200, 10**6, 1, Circuit())
    queue = Endless()
    window.read(queue, now=0, room=(30, 10**6))
    assert 0 < window.read_at() < 0.5
    window.read(queue, now=0.5)
    assert (queue.wanted.count, queue.wanted.only_urgent) == (2, True)
