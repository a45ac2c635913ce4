"""What the serial model leaves out: changes of rule, limits, and the scope of a silence."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from pipeline.alerts.settings import AlertSettings
from pipeline.broker.health.destinations import Destinations
from pipeline.broker.health.silences import Silences
from tests.support.broker import judge
from tests.support.entries import make
from tests.support.waiting import eventually

FLAKY = {"failure_rate": 50, "rate_min_attempts": 2}


def at(*seconds, status="failed"):
    return [make(n, status, ms=n * 1000) for n in seconds]


def test_failing_for_counts_from_before_it_was_turned_on(join):
    broker = join()
    judge(broker, at(*range(10, 200)), consecutive_failures=500)
    assert judge(broker, at(209, 210), failing_for=200) == [
        [("consecutive_failure", 100)],
        [("failing", 200)],
    ]


def test_a_streak_that_ended_while_failing_for_was_off_is_over(join):
    broker = join()
    assert judge(broker, at(0, 10), failing_for=10)[1] == [("failing", 10)]
    judge(broker, at(11, status="success") + at(12))
    assert judge(broker, at(21, 22), failing_for=10) == [[], [("failing", 10)]]


def test_a_long_streak_keeps_its_start_in_bounded_room(join, shared_redis):
    broker = join()
    rules = {"failing_for": 1000, "consecutive_failures": 0}
    assert [a for a in judge(broker, at(*range(1100)), **rules) if a] == [[("failing", 1000)]]
    assert shared_redis.client.zcard(f"{broker.prefix}failing:acme\tdes") <= 128
    assert judge(broker, at(2000, status="success"), **rules) == [[("recovered", None)]]
    assert not shared_redis.client.keys("*fail*")


def test_a_rate_alert_that_recovered_while_the_rule_was_off_is_raised_again(join):
    broker = join()
    assert judge(broker, at(0, 1), **FLAKY)[1] == [("failure_rate", (2, 2))]
    assert judge(broker, at(2, status="success")) == [[("recovered", None)]]
    assert judge(broker, at(3), **FLAKY) == [[("failure_rate", (3, 3))]]


def test_after_enable_one_success_closes_a_rate_alert(join):
    broker = join()
    judge(broker, at(0, 1, 2), **FLAKY)
    Destinations(broker, AlertSettings()).set_enabled("acme", "des", enable=True)
    assert judge(broker, [make(9, "success", time=None)], **FLAKY) == [[("recovered", None)]]


def test_rules_that_are_off_keep_nothing(join, shared_redis):
    broker = join()
    judge(broker, at(0, 1) + at(2, status="success") + at(3), widespread_percent=0)
    kinds = {key.split(b":")[2] for key in shared_redis.client.keys("*")}
    assert kinds == {b"r", b"health", b"failures", b"nodes", b"format", b"writes"}


def test_a_silence_covers_only_what_it_names_and_ends_by_itself(join):
    broker = join()
    rules = {"consecutive_failures": 1, "retry_limit": 1}
    silences = Silences(broker)
    lasting = [silences.add("a", "*", 3600), silences.add("b", None, 7200)]
    silences.add("c", None, 0.01)
    eventually(lambda: silences.active() == lasting)
    owners = [("a", "*"), ("b", "x"), ("a", "x"), ("a", "*x"), ("bb", "x"), ("", "b"), ("c", "x")]
    entries = [make(n, tenant=t, to=d, attempt_number=2) for n, (t, d) in enumerate(owners)]
    assert [len(alerts) for alerts in judge(broker, entries, **rules)] == [0, 0, 2, 2, 2, 2, 2]
    assert silences.end(lasting[1].id) and not silences.end(lasting[1].id)
    after = make(9, tenant="b", to="x", event="e-1", attempt_number=3)
    assert len(judge(broker, [after], **rules)[0]) == 2


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_failure_that_was_made_during_a_silence_is_silenced_however_late(join, is_removed):
    broker = join()
    rules = {"consecutive_failures": 1, "auto_disable": True}
    silences = Silences(broker)
    before = datetime.now(UTC) - timedelta(seconds=1)
    silence = silences.add("acme", None, 3600 if is_removed else 0.5)
    during = datetime.fromisoformat(silence.until) - timedelta(seconds=3600 if is_removed else 0.4)
    if is_removed:
        time.sleep(0.002)
        silences.end(silence.id)
    eventually(lambda: not silences.active())
    silences.add("other", None, 1)  # That tidies up.
    times = {"before": before, "during": during, "after": datetime.now(UTC)}
    entries = [make(name, to=name, time=moment.isoformat()) for name, moment in times.items()]
    assert [len(alerts) for alerts in judge(broker, entries, **rules)] == [2, 0, 2]


@pytest.mark.parametrize("unset", ["0001-01-01T00:00:00Z", "1970-01-01T00:00:00Z"])
def test_a_time_that_was_never_set_starts_no_long_failing(join, unset):
    broker = join()
    entries = [make(1, time=unset), make(2, time=None), make(3, time=None)]
    assert judge(broker, entries, failing_for=60, auto_disable=True) == [[], [], []]


def test_a_tenant_is_listed_by_its_exact_id(join):
    broker = join()
    tenants = ["a*", "ab", "a[b]", "a\\", "a", ""]
    judge(broker, [make(1, tenant=tenant) for tenant in tenants])
    for tenant in tenants:
        assert [d.tenant_id for d in Destinations(broker, AlertSettings()).scan(tenant)] == [tenant]
