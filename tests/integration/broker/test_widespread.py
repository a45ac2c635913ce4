"""The rule for a widespread failure, in Redis."""

from random import Random

import pytest

from pipeline.alerts.rules import Widespread
from pipeline.alerts.settings import AlertSettings
from pipeline.broker.health.destinations import Destinations
from pipeline.broker.health.silences import Silences
from pipeline.broker.overview import get_overview
from pipeline.broker.replication import Replication
from pipeline.broker.widespread.requests import Report, ReportSigns
from pipeline.erasure.tenant_data import TenantData
from tests.support.broker import judge, streaks
from tests.support.entries import YESTERDAY_MS, make, rounds
from tests.support.model import SerialModel

THREE = {"consecutive_failures": 3, "thresholds": [100], "auto_disable": True}
MINUTE = 60_000


def words(alerts):
    return [word for each in alerts for word, _ in each]


def disabled(broker):
    found = Destinations(broker, AlertSettings()).scan()
    return {(d.tenant_id, d.destination_id) for d in found if d.disabled_at}


def failures(count, tenant="t0", to="des", ms=0, step=1):
    times = range(ms, ms + count * step, step)
    return [make(f"{to}-{at}", to=to, tenant=tenant, ms=at) for at in times]


@pytest.mark.parametrize("seed", range(40))
def test_it_agrees_with_the_serial_model(join, seed):
    random = Random(seed)
    rules = {
        "consecutive_failures": random.choice([1, 3]),
        "auto_disable": True,
        "failing_for": random.choice([0, 200]),
        "disable_after": random.choice([0, 0, 100]),
        "recover_after": random.choice([0, 100]),
        "widespread_percent": random.choice([50, 75, 100]),
        "widespread_max": random.choice([300, 21600]),
    }
    tenant_count = random.choice([10, 70])
    step = random.choice([300, 3000])
    broker = join()
    model = SerialModel(epoch=YESTERDAY_MS, **rules)
    for page in range(12):
        share = random.choice([0.1, 0.5, 1, 1]) if page else 0
        entries = []
        expected = []
        for n in range(page * 100, page * 100 + 100):
            number = random.randrange(tenant_count * 2)
            tenant = f"t{number // 2}" if number > 3 else ""
            ms = n * step - random.choice([0, 0, 0, step, 50_000])
            failed = random.random() < share or number == 5
            entries.append(
                make(n, "failed" if failed else "success", to=f"d{number}", tenant=tenant, ms=ms)
            )
            expected.append(model.judge(f"d{number}", ms, failed, tenant=tenant))
        assert judge(broker, entries, **rules) == expected == judge(broker, entries, **rules)
    assert streaks(broker, **rules) == model.streaks()


def test_an_outage_is_one_pair_and_what_still_fails_afterwards_is_judged_as_usual(join):
    broker = join()
    alerts = judge(broker, rounds("S" + "F" * 9, 50), **THREE)
    assert [each for each in alerts if each] == [[("began", (30, 40, 0))]]
    assert get_overview(broker).widespread["failing"] == 40 and max(streaks(broker).values()) == 1
    assert words(judge(broker, rounds("S", 49, first=10), **THREE)) == ["ended"]
    assert not get_overview(broker).widespread
    after = judge(broker, failures(3, "t49", ms=200_000), **THREE)
    assert words(after[:2]) == [] and disabled(broker) == {("t49", "des")}


def test_failures_of_the_outage_that_arrive_after_its_end_count_for_nothing(join):
    broker = join()
    entries = rounds("S" + "F" * 9 + "S", 100)
    leading = [e for e in entries if int(e["attempt"]["tenant_id"][1:]) % 2]
    lagging = [e for e in entries if e not in leading]
    assert words(judge(broker, leading + lagging, **THREE)) == ["began", "ended"]


def test_one_tenant_a_few_tenants_or_dead_endpoints_never_set_it_off(join):
    broker = join()
    one = [
        make(f"{r}-{n}", s, to=f"d{n}", ms=r)
        for r, s in enumerate(["success", "failed"])
        for n in range(99)
    ]
    dead = [make(f"dead{n}", tenant=f"dead{n}", ms=5) for n in range(50)]
    assert words(judge(broker, one + dead + rounds("SFFF", 6))) == []
    long_ago = [make(f"s{n}", "success", tenant=f"u{n}", ms=-7 * 60 * MINUTE) for n in range(50)]
    now = [make(f"f{n}", tenant=f"u{n}", ms=MINUTE) for n in range(50)]
    assert words(judge(broker, long_ago + now)) == []


def test_enabling_a_dead_endpoint_is_not_taken_for_a_success(join):
    broker = join()
    judge(broker, rounds("FFF", 20), **THREE)
    destinations = Destinations(broker, AlertSettings())
    assert len(list(destinations.enable_all(destinations.disabled_by_logmq(None, 0)))) == 20
    assert (
        words(judge(broker, [make(n, tenant=f"t{n}", time=None) for n in range(20)], **THREE)) == []
    )


def test_it_enables_only_what_logmq_disabled_for_a_recent_streak(join):
    broker = join()
    old = failures(3, to="old", ms=-12 * MINUTE, step=6 * MINUTE)
    judge(broker, rounds("S", 20) + old + failures(3, ms=100) + failures(3, to="paused"), **THREE)
    Destinations(broker, AlertSettings()).set_enabled("t0", "paused", enable=False)
    assert len(disabled(broker)) == 3
    assert [("began", (15, 20, 1))] in judge(broker, rounds("F", 20, first=1), **THREE)
    assert disabled(broker) == {("t0", "old"), ("t0", "paused")}
    assert words(judge(broker, rounds("S", 20, first=2), **THREE)) == ["recovered", "ended"]


def test_it_ends_after_its_longest_time_and_does_not_begin_again(join):
    broker = join()
    alerts = judge(broker, rounds("S" + "F" * 12, 10), **THREE, widespread_max=60)
    assert [w for w in words(alerts) if w in ("began", "ended")] == ["began", "ended"]
    assert len(disabled(broker)) == 10


def test_its_time_does_not_count_toward_failing_for(join):
    broker = join()
    rules = {"failing_for": 60, "auto_disable": True}
    judge(broker, rounds("S" + "F" * 30, 20) + rounds("S", 20, first=31)[1:], **rules)
    soon, later = judge(broker, failures(2, ms=320_000, step=MINUTE), **rules)
    assert (soon, words([later])) == ([], ["failing", "disabled"])


def test_a_silence_of_everyone_delays_the_alert_but_not_the_protection(join):
    broker = join()
    silence = Silences(broker).add(None, None, 3600)
    assert words(judge(broker, rounds("S" + "F" * 5, 20), **THREE)) == []
    Silences(broker).delete(lambda each: each == silence)
    assert words(judge(broker, rounds("FFFS", 20, first=6), **THREE)) == ["began", "ended"]


def test_a_tenants_sign_is_erased_with_it(join, shared_redis):
    broker = join()
    judge(broker, [make(1, "success", tenant="leaver"), make(2, "success", tenant="stayer")])
    TenantData(broker, "leaver").erase_destinations([])
    stored = shared_redis.client.get(f"{broker.prefix}widespread")
    assert b"stayer" in stored and b"leaver" not in stored


def test_with_partitions_two_outages_in_one_millisecond_have_different_starts(join):
    main = Replication(join(partitions=2))
    rule = Widespread(percent=50, tenants=5, max_ms=MINUTE)
    for has_failed in (True, False, True):
        signs = [(f"t{n}\tdes", YESTERDAY_MS, has_failed) for n in range(8)]
        for partition, own in ((0, signs), (1, [])):
            merged = ReportSigns(Report(partition, rule, own, is_waiting=False)).run(main)
    assert [span.since - YESTERDAY_MS for span in merged.spans] == [0, 1]
