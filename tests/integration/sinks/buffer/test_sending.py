import time

import pytest

from pipeline.flow.work import Outcome
from pipeline.sinks.buffer.rows import READY, SPENT
from tests.support.buffer_rig import ACCEPTED, FAILED


@pytest.mark.parametrize(("reliable", "on_disk"), [(True, 150), (False, 50)])
def test_what_is_on_disk_at_the_ack(new_rig, reliable, on_disk):
    rig = new_rig(buffer_reliable=reliable)
    assert rig.offer(*[b"x"] * 150) == [Outcome.ACCEPTED] * 150
    assert len(rig.rows()) == on_disk


def test_it_takes_what_fits_and_one_event_that_is_too_large_only_when_empty(new_rig):
    rig = new_rig(buffer_bytes=100_000)
    large = b"x" * 200_000
    assert rig.offer(large, b"small") == [Outcome.ACCEPTED, Outcome.DEFERRED]
    assert rig.offer(b"small") == [Outcome.DEFERRED] and rig.state.buffer_full


def test_a_failed_send_waits_out_its_backoff(new_rig):
    rig = new_rig(backoff=600)
    rig.offer(b"x")
    rig.answer(FAILED)
    for _ in range(3):
        rig.pump(1)
    (row,) = rig.rows()
    assert not rig.open and (row.tries, row.reply) == (1, "HTTP 503")
    assert 400 < row.due - time.time() <= 600


def test_an_event_is_sent_until_it_is_out_of_tries(new_rig):
    rig = new_rig(tries=3)
    rig.offer(b"x")
    for _ in range(3):
        assert len(rig.open) == 1 and not rig.has_spent
        rig.answer(FAILED)
        rig.pump(1)
        rig.pump(1)
    assert [(row.due, row.tries) for row in rig.rows()] == [(SPENT, 3)]
    assert rig.has_spent and not rig.open and rig.state.buffered == 0


def test_a_stop_records_what_was_sent_and_spends_no_try_on_the_rest(new_rig):
    rig = new_rig()
    rig.offer(b"sent", b"unsent")
    rig.answer(FAILED)
    rig.pump(1)
    rig.pump(1)
    rig.open.pop()
    rig.answer(ACCEPTED)
    rig.sender.outbox.defer_sending(rig.now)
    rig.pump(stopping=True)
    assert [(r.body, r.due, r.tries, r.reply) for r in rig.rows()] == [
        (b"unsent", READY, 1, "HTTP 503")
    ]


@pytest.mark.parametrize("reliable", [True, False])
def test_ordered_alerts_leave_one_at_a_time_through_failures_and_restarts(new_rig, reliable):
    rig = new_rig(tries=2, ordered=True, buffer_reliable=reliable)
    rig.offer(b"a1", b"a2", b"a3", alerts_of="a")
    rig.offer(b"b1", alerts_of="b")
    assert rig.sending() == [b"a1", b"b1"]
    rig.answer(FAILED, stopping=True)
    rig.close()

    rig = new_rig(tries=2, ordered=True, buffer_reliable=reliable)
    rig.offer(b"a4", alerts_of="a")
    assert rig.sending() == [b"a1", b"b1"]
    rig.answer(FAILED)  # Both are out of tries.
    for body in (b"a2", b"a3", b"a4"):
        rig.pump(1)
        assert rig.sending() == [body]
        rig.answer(ACCEPTED)


def test_blocked_alerts_all_go_once_the_sink_is_no_longer_ordered(new_rig):
    rig = new_rig(ordered=True)
    rig.offer(b"1", b"2", b"3", alerts_of="a")
    rig.close()
    assert new_rig().sending() == [b"1", b"2", b"3"]
