from hypothesis import given
from hypothesis import strategies as st

from pipeline.flow import NEVER
from pipeline.flow.acks import MAX_ACK_DELAY, Acks


def test_one_ack_covers_a_run_and_a_straggler_waits_for_it():
    acks = Acks()
    acks.finish([2, 3, 5], now=0)
    assert acks.take(0) == (0, []) and acks.due_at() == MAX_ACK_DELAY
    acks.finish([1], now=0.1)
    assert acks.take(0.1) == (3, [])
    assert acks.take(MAX_ACK_DELAY) == (0, [5]) and acks.due_at() == NEVER


@given(st.permutations(range(1, 30)), st.randoms())
def test_each_finished_delivery_is_acked_once_and_no_other(tags, random):
    acks = Acks()
    unacked = set(tags)
    finished = set()
    now = 0

    def send(last, late):
        covered = {tag for tag in unacked if tag <= last} | set(late)
        assert {last, *late} - {0} <= unacked and covered <= finished
        unacked.difference_update(covered)

    for tag in tags:
        if random.random() < 0.2:
            unacked.remove(tag)
            acks.note_rejected([tag])
        else:
            finished.add(tag)
            acks.finish([tag], now)
        now += random.random() * MAX_ACK_DELAY
        send(*acks.take(now))
    send(*acks.take(NEVER))
    assert not unacked
