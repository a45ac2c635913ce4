import pytest

from pipeline.flow.rewrites import LogState, RewriteSchedule


def rewrites(seconds, every, held, appended=1000):
    """When it rewrites, if Redis holds `held` bytes and an entry is finished `every` so often."""
    schedule = RewriteSchedule(is_stale=False)
    log = LogState(0, 0, held)
    times = []
    for now in range(seconds):
        if now % every == 0:
            log.deletions = log.deletions + 1
            log.appended = log.appended + appended
        schedule.observe(log, now)
        if schedule.is_due(log, now, is_stopping=False):
            schedule.begin(now)
            log.appended = 0
            times.append(now)
    return times


def test_a_small_log_is_rewritten_once_after_each_burst():
    assert rewrites(300, every=100, held=50_000) == [2, 102, 202]


def test_a_trickle_does_not_put_it_off_for_ever():
    assert rewrites(130, every=1, held=50_000) == [60, 121]


@pytest.mark.parametrize("every", [1, 5])
@pytest.mark.parametrize("held", [10**7, 10**8, 10**9])
def test_the_bytes_rewritten_do_not_grow_with_what_redis_holds(every, held):
    later = rewrites(30_000, every, held)[1:]
    assert later and len(later) * held <= 30_000 * (100_000 + 2 * 1000 / every)


def test_traffic_pays_for_a_large_rewrite():
    assert rewrites(30, every=10, held=10**9, appended=10**9) == [2, 12, 22]


def test_a_failed_rewrite_is_tried_again_later_or_at_a_stop():
    schedule = RewriteSchedule(is_stale=True)
    log = LogState(0, 0, 0, has_failed=True)
    schedule.begin(0)
    assert schedule.observe(log, 1) and not schedule.is_clean
    assert [schedule.is_due(log, now, is_stopping=False) for now in (5, 61)] == [False, True]
    assert schedule.is_due(log, 5, is_stopping=True)
