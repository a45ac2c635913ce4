import time
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.alerts.settings import AlertSettings
from pipeline.broker.health import history
from pipeline.broker.health.changes import TakeChanges
from pipeline.broker.health.destinations import Destinations
from pipeline.broker.health.silences import Silences
from pipeline.broker.housekeeping import ForgetStreaks
from tests.support.broker import judge, streaks
from tests.support.entries import YESTERDAY_MS, make
from tests.support.model import SerialModel
from tests.support.waiting import eventually

ATTEMPTS = st.lists(
    st.tuples(
        st.sampled_from("ab"),
        st.sampled_from(range(0, 3000, 100)),
        st.sampled_from([True, True, False]),
    ),
    min_size=25,
    max_size=60,
)
KEYS = {
    "consecutive_failures": st.integers(0, 7),
    "thresholds": st.lists(st.integers(1, 100), max_size=4),
    "auto_disable": st.booleans(),
    "failing_for": st.sampled_from([0, 0.1, 0.5, 1.2]),
    "failure_rate": st.sampled_from([0, 30, 75, 100]),
    "rate_window": st.sampled_from([1, 1.5, 3600]),
    "rate_min_attempts": st.integers(1, 6),
    "disable_after": st.sampled_from([0, 0, 0.3, 1]),
    "recover_after": st.sampled_from([0, 0, 0.2, 0.6]),
}
OVERRIDE = st.fixed_dictionaries({"destinations": st.sampled_from([["a"], ["*"]])}, optional=KEYS)
RULES = st.fixed_dictionaries(KEYS | {"rules": st.lists(OVERRIDE, max_size=2)})


def as_entries(attempts):
    return [
        make(n, "failed" if failed else "success", to=to, ms=ms)
        for n, (to, ms, failed) in enumerate(attempts)
    ]


@settings(max_examples=300)
@given(ATTEMPTS, RULES, st.integers(1, 20), st.booleans(), st.integers(0, 3))
def test_redis_agrees_with_the_serial_model_through_redeliveries(
    join, attempts, rules, size, in_order, silent_part
):
    if in_order:
        attempts = sorted(attempts, key=lambda attempt: attempt[1])
    broker = join()
    model = SerialModel(epoch=YESTERDAY_MS, **rules)
    entries = as_entries(attempts)
    expected = [model.judge(*a, n // size == silent_part) for n, a in enumerate(attempts)]
    for start in range(0, len(entries), size):
        if start // size == silent_part:
            Silences(broker).add("acme", None, 3600)
        again = slice(max(0, start - size), start + size)
        assert judge(broker, entries[again], **rules) == expected[again]
        Silences(broker).delete(lambda _: True)
    assert streaks(broker, **rules) == model.streaks()
    raised = [alert.attempt_id for _, alert in history.alerts(broker, history.Filter())]
    assert raised[::-1] == [str(n) for n, alerts in enumerate(expected) for _ in alerts]


@given(ATTEMPTS, st.randoms())
def test_any_order_of_arrival_ends_in_the_same_streak(join, attempts, random):
    attempts = [(to, ms, failed) for ms, (to, _, failed) in enumerate(attempts)]
    model = SerialModel(4)
    entries = as_entries(attempts)
    for attempt in attempts:
        model.judge(*attempt)
    random.shuffle(entries)
    broker = join()
    judge(broker, entries, consecutive_failures=4)
    assert streaks(broker) == model.streaks()


def test_a_late_success_that_leaves_failures_is_no_recovery(join):
    entries = [make(n, ms=n) for n in (1, 3, 4, 5)] + [make(n, "success", ms=n) for n in (2, 6)]
    broker = join()
    rules = {"consecutive_failures": 3, "thresholds": (100,)}
    assert judge(broker, entries[:5], **rules)[-1] == [] and streaks(broker) == {"des": 3}
    assert judge(broker, entries[5:], **rules) == [[("recovered", None)]]


def test_a_nanosecond_decides(join):
    broker = join()
    second = "2026-01-01T00:00:00.00000000"
    judge(broker, [make(1, time=second + "2Z"), make(2, "success", time=second + "1Z")])
    assert streaks(broker) == {"des": 1}


def test_a_success_dated_in_the_future_hides_no_later_failure(join):
    broker = join()
    judge(broker, [make(1, "success", time="2999-01-01T00:00:00Z")])
    judge(broker, [make(2, time=None)])
    assert streaks(broker) == {"des": 1}


def test_enable_clears_failures_up_to_now_and_rearms(join):
    broker = join()
    rules = {"consecutive_failures": 1, "auto_disable": True}
    both = [("consecutive_failure", 100), ("disabled", "consecutive_failure")]
    assert judge(broker, [make(1), make(2)], **rules) == [both, []]
    assert Destinations(broker, AlertSettings()).set_enabled("acme", "des", enable=True)
    assert not Destinations(broker, AlertSettings()).set_enabled("acme", "typo", enable=True)
    assert judge(broker, [make(3, ms=5), make(4, time=None)], **rules) == [[], both]


def test_raising_the_limit_rearms_the_thresholds(join):
    broker = join()
    judge(broker, [make(1), make(2)], consecutive_failures=2)
    assert judge(broker, [make(3)], consecutive_failures=6) == [[("consecutive_failure", 50)]]


@pytest.mark.parametrize(
    ("rules", "raised"),
    [
        ({}, [0, 2, 3]),
        ({"exhausted_scope": "destination"}, [0, 3]),
        ({"exhausted_window": 0}, [0, 1, 2, 3]),
        ({"retry_limit": 0}, []),
    ],
)
def test_exhausted_retries(join, rules, raised):
    ineligible = make(6, attempt_number=11, to="z")
    ineligible["event"]["eligible_for_retry"] = False
    entries = [
        make(0, event="x", attempt_number=11),
        make(1, event="x", attempt_number=12),
        make(2, event="y", attempt_number=11),
        make(3, event="x", attempt_number=11, to="other"),
        make(4, attempt_number=10, to="z"),
        make(5, "success", attempt_number=11, to="z"),
        ineligible,
    ]
    assert [n for n, alerts in enumerate(judge(join(), entries, **rules)) if alerts] == raised


def test_exhausted_retries_is_raised_again_after_its_window(join):
    broker = join()
    names = count()

    def alerts():
        entry = make(next(names), event="x", attempt_number=11)
        return judge(broker, [entry], exhausted_window=0.2, consecutive_failures=0)[0]

    assert alerts() == eventually(alerts, timeout=20) == [("exhausted_retries", None)]


def age(client, name, days):
    fields = client.hget("{logmq}:logmq:health", f"acme\t{name}").split()
    fields[1] = b"%d" % (int(fields[1]) - days * 86400)
    client.hset("{logmq}:logmq:health", f"acme\t{name}", b" ".join(fields))


@pytest.mark.parametrize("auto_disable", [False, True])
def test_an_open_alert_is_never_forgotten(join, shared_redis, auto_disable):
    broker = join()
    rules = {"consecutive_failures": 1, "auto_disable": auto_disable}
    judge(broker, [make(1)], **rules)
    age(shared_redis.client, "des", 31)
    ForgetStreaks(cursor="0").run(broker)
    assert streaks(broker) == {} and not shared_redis.client.keys("*failures*")
    if auto_disable:
        Destinations(broker, AlertSettings()).set_enabled("acme", "des", enable=True)
        time.sleep(0.002)
    assert judge(broker, [make(2, "success", time=None)], **rules) == [[("recovered", None)]]


@pytest.mark.parametrize(
    ("by_hand", "is_early", "recovers"),
    [(False, True, True), (False, False, False), (True, True, False)],
)
def test_only_a_success_from_before_logmqs_own_disabling_takes_it_back(
    join, by_hand, is_early, recovers
):
    broker = join()
    rules = {"consecutive_failures": 1, "auto_disable": True}
    destinations = Destinations(broker, AlertSettings())
    judge(broker, [make(1)], **rules)
    if by_hand:
        destinations.set_enabled("acme", "des", enable=False)
    time.sleep(0.002)
    success = make(2, "success", ms=1) if is_early else make(2, "success", time=None)
    assert judge(broker, [success], **rules) == [[("recovered", None)] * recovers]
    assert [bool(row.disabled_at) for row in destinations.scan()] == [not recovers]
    logged = [(change.what, change.by) for change in TakeChanges().run(broker).changes]
    assert logged == [("disabled", "cli")] * by_hand + [("enabled", "logmq")] * recovers


def test_a_streak_is_forgotten_after_thirty_days(join, shared_redis):
    broker = join()
    client = shared_redis.client
    judge(broker, [make(1, to="back"), make(2, to="gone"), make(3, to="recent")])
    for name, days in (("back", 30), ("gone", 30), ("recent", 29)):
        age(client, name, days)
    judge(broker, [make(4, to="back", ms=1)])
    assert streaks(broker) == {"back": 1, "recent": 1}
    ForgetStreaks(cursor="0").run(broker)
    assert client.hlen(f"{broker.prefix}health") == 2 and not client.keys("*gone")


def test_a_streak_that_cannot_be_read_starts_afresh(join, shared_redis):
    broker = join()
    shared_redis.client.hset(f"{broker.prefix}health", "acme\tdes", "nonsense")
    assert streaks(broker) == {}
    judge(broker, [make(1)])
    assert streaks(broker) == {"des": 1}


def test_a_success_after_enable_closes_the_alert(join):
    broker = join()
    rules = {"consecutive_failures": 1, "auto_disable": True}
    judge(broker, [make(1)], **rules)
    Destinations(broker, AlertSettings()).set_enabled("acme", "des", enable=True)
    later = [make(n, "success", time=None) for n in (2, 3)]
    time.sleep(0.002)
    assert judge(broker, later, **rules) == [[("recovered", None)], []]
