from pipeline.flow import NEVER
from pipeline.flow.circuit import PROBE_INTERVAL, Circuit
from pipeline.flow.retry_window import RetryWindow, Wanted


def fill(window, now, *limits):
    """Takes all that the window wants from a queue that has no end. Returns the keys."""
    sizes = dict.fromkeys(range(window.wanted(*limits).count), 1)
    window.note_taken(sizes, next_due_in=0, now=now)
    return sizes


def test_retries_speed_up_only_as_they_come_back():
    window = RetryWindow(200, 10**6, 1, Circuit())
    counts = []
    for _ in range(5):
        taken = fill(window, 0)
        counts.append(len(taken))
        assert window.read_at() == NEVER
        window.release(taken, now=0)
    assert counts == [32, 64, 128, 200, 200]
    window.note_unsent(now=0)
    assert (window.read_at(), len(fill(window, 1))) == (1, 32)


def test_an_open_circuit_reads_one_probe_at_a_time():
    window = RetryWindow(200, 999, 1, Circuit())
    window.circuit.learn(1)
    assert window.wanted() == Wanted(1, 999, is_probe=True)
    probe = fill(window, 0)
    assert window.read_at() == NEVER
    window.release(probe, now=5)
    assert window.read_at() == 5 + PROBE_INTERVAL


def test_a_probe_with_nothing_to_send_does_not_delay_the_next():
    window = RetryWindow(200, 999, 1, Circuit())
    window.circuit.learn(1)
    probe = fill(window, 0)
    window.note_nothing_to_send()
    window.release(probe, now=5)
    assert window.read_at() == 5
    window.release(fill(window, 5), now=6)
    assert window.read_at() == 6 + PROBE_INTERVAL


def test_retries_keep_within_their_share_of_bytes_and_the_room_given():
    window = RetryWindow(200, 10, 1, Circuit())
    assert window.wanted(10, 7) == Wanted(10, 7)
    fill(window, 0, 10, 7)
    assert window.read_at() == NEVER


def test_a_window_that_is_nearly_full_still_reads_alerts():
    window = RetryWindow(200, 10**6, 1, Circuit())
    fill(window, 0, 30)
    assert 0 < window.read_at() < 0.5
    assert (window.wanted().count, window.wanted().only_alerts) == (2, True)
