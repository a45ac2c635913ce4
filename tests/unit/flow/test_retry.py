from random import Random

import pytest

from pipeline.flow.retry import RetryPolicy
from pipeline.flow.work import DeliveryTag, EventRef, Outcome, Result


@pytest.mark.parametrize(
    ("tries", "retry_after", "low", "high"),
    [(1, 0, 0.75, 1), (4, 0, 6, 8), (10**6, 0, 225, 300), (1, 40, 40, 40), (1, 1e9, 3600, 3600)],
)
def test_backoff_doubles_with_jitter_and_yields_to_retry_after(tries, retry_after, low, high):
    policy = RetryPolicy(20, 1, 300, Random(1))
    ref = EventRef(DeliveryTag("1-0"), "k", 1, "s", 1, tries - 1, "")
    delays = {
        policy.next_try(ref, Result(Outcome.FAILED, "", retry_after)).delay for _ in range(20)
    }
    assert low <= min(delays) <= max(delays) <= high and (len(delays) > 1) == (low < high)


def test_throttling_backs_off_but_spends_no_try():
    ref = EventRef(DeliveryTag("1-0"), "k", 1, "s", 1, 3, "")
    next_try = RetryPolicy(3, 1, 300).next_try(ref, Result(Outcome.THROTTLED, "", 40))
    assert (next_try.tries, next_try.delay, next_try.given_up) == (3, 40, "")
