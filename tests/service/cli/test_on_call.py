"""Cleaning up after an outage, and the questions that come later."""

import time

import pytest

from tests.support.entries import make, rounds
from tests.support.service import http

AT_ONCE = {"consecutive_failures": 1, "auto_disable": True}
HOUR = 3_600_000


def drained(new_service, redis, entries, *sinks, **table):
    service = new_service(*sinks, **table)
    redis.publish(entries)
    service.command("run", "--drain")
    return service


def test_enable_all_and_the_history_afterwards(redis, new_sink, new_service):
    sinks = http(new_sink()), http(new_sink(), "unasked", topics=["attempt.*"])
    service = drained(new_service, redis, rounds("F", 3), *sinks, alerts=AT_ONCE)
    service.command("destinations", "disable", "t2", "des")

    def enable(*flags):
        return [row["tenant_id"] for row in service.json("destinations", "enable", "--all", *flags)]

    assert enable("--dry-run") == ["t0", "t1"] and enable("--since", "2999-01-01") == []
    assert (enable("--tenant", "t1"), enable(), enable()) == (["t1"], ["t0"], [])
    assert [row["disabled_by"] for row in service.json("destinations", "list")] == [
        "cli",
        None,
        None,
    ]
    rows = service.json("destinations", "history", "t1", "des")
    assert [(row["what"], row["by"], row["sinks"]) for row in rows] == [
        ("enabled", "cli", []),
        ("alert.destination.disabled", "logmq", ["ops"]),
        ("alert.destination.consecutive_failure", "logmq", ["ops"]),
    ]
    assert service.command("destinations", "history", "t1", "des").count("ops") == 2
    assert len(service.json("alerts", "--topic", "disabled", "--until", "2999-01-01")) == 3
    assert service.json("alerts", "--until", "1d") == []


def test_everyone_can_be_silenced(redis, new_service):
    service = new_service(alerts=AT_ONCE)
    (silence,) = service.json("silence", "add", "--all", "--for", "1h")
    assert silence["tenant_id"] is None and service.json("silence", "list") == [silence]
    redis.publish([make(1), make(2, tenant="")])
    service.command("run", "--drain")
    assert (
        service.json("alerts") == [] and service.json("trace", "2")[0]["silence"] == silence["id"]
    )
    service.command("silence", "remove", silence["id"])
    assert service.json("silence", "list") == []


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("silence add --tenant * --for 1h", "--all"),
        ("silence add --for 1h", "--all"),
        ("silence add --all --tenant a --for 1h", "neither"),
        ("silence add --tenant a --destination * --for 1h", "one id"),
        ("destinations enable", "or --all"),
        ("destinations enable a b --all", "no ids"),
        ("destinations enable a b --dry-run", "need --all"),
        ("destinations enable --all --tenant *", "one id"),
        ("rules try any.toml --since 1h --until 2h", "before --until"),
        ("alerts --topic disabeld", "alert.destination.disabled"),
        ("logs --contains=", "expected some text"),
    ],
)
def test_bad_usage_is_refused_with_its_cause(new_service, words, said):
    assert said in new_service(redis={}).command(*words.split(), code=2)


def test_a_text_is_a_filter_of_logs_and_stats(redis, new_service):
    entries = [make(n, tenant=f"t{n % 2}", data={"order": f"A-{n}"}, ms=n) for n in range(25)]
    service = drained(new_service, redis, entries)
    assert [row["attempt"]["id"] for row in service.json("logs", "--contains", 'A-2"')] == ["2"]
    assert service.command("logs", "--contains", "A-2", "--count") == "6\n"
    rows = service.json("stats", "--by", "tenant", "--contains", "A-2")
    assert [(row["tenant_id"], row["attempts"]) for row in rows] == [("t0", 4), ("t1", 2)]


def test_rules_try_raises_what_the_service_would_at_the_attempts_times(redis, new_service, own):
    week = []
    for day in range(-5, 1):
        pattern = enumerate("SS" + "F" * 4 + "S")
        week += [
            make(
                f"{day}-{n}",
                "failed" if s == "F" else "success",
                ms=day * 24 * HOUR + n * 60_000,
                attempt_number=12,
            )
            for n, s in pattern
        ]
    week += rounds("SFFFFS", 10, first=100)
    service = drained(new_service, redis, week, alerts={"exhausted_scope": "destination"})
    before = sorted(redis.client.keys("*")), service.json("alerts")
    file = service.folder / "tried.toml"
    lines = ["\ufeff[alerts]", "consecutive_failures = 3", "auto_disable = true"]
    file.write_text("\r\n".join([*lines, 'exhausted_scope = "destination"']))
    rows = service.json("rules", "try", file)
    assert (sorted(redis.client.keys("*")), service.json("alerts")) == before

    disablings = [row for row in rows if row["topic"].endswith("disabled")]
    assert [row["attempt_id"] for row in disablings] == [f"{day}-4" for day in range(-5, 1)]
    assert disablings[0]["time"][:19] == week[4]["attempt"]["time"][:19]
    assert sum(row["topic"].endswith("exhausted_retries") for row in rows) == 6
    table = service.command("rules", "try", file, "--limit", "1").split("\n\n")[1].splitlines()
    assert table[0].startswith(f"{len(week)} attempts from ")
    assert ["alert.destination.disabled", "6", "0"] in [line.split() for line in table]

    redis.client.flushall()
    real = drained(
        new_service, redis, week, alerts={"consecutive_failures": 3, "auto_disable": True}
    )

    def without_times(found):
        return [row | {"time": ""} for row in found if "exhausted" not in row["topic"]]

    assert without_times(rows) == without_times(real.json("alerts"))[::-1]
    assert service.json("rules", "try", file, "--since", int(time.time())) == []


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "tried.toml"),
        ("[alerts", "not valid TOML"),
        ("auto_disable = true", "no [alerts] section"),
        ("[alerts]\ndisable_afer = 1", "did you mean disable_after"),
        ("[[alerts.rules]]\nwidespread_percent = 0", "alerts.rules[0].widespread_percent"),
    ],
)
def test_rules_try_names_what_is_wrong_with_the_file(new_service, tmp_path, text, said):
    if text:
        (tmp_path / "tried.toml").write_text(text)
    assert said in new_service(redis={}).command("rules", "try", tmp_path / "tried.toml", code=78)
