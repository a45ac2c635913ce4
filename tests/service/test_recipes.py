"""docs/recipes.md, run as it is written."""

import csv
import json
import re
import subprocess
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support.entries import make
from tests.support.manual import examples
from tests.support.outpost import make_tables, published
from tests.support.programs import need
from tests.support.service import LOGMQ, Service, http
from tests.support.waiting import eventually, spare_port

RULES, API = map(tomllib.loads, examples("recipes.md", "toml"))


def run(service, word, **replaced):
    """The example that has this word."""
    (script,) = (text for text in examples("recipes.md", "sh") if word in text)
    for old, new in replaced.items():
        script = script.replace(old, new)
    env = service.env | {"PATH": f"{Path(LOGMQ[0]).parent}:{service.env['PATH']}"}
    return subprocess.check_output(["sh", "-ec", script], cwd=service.folder, env=env, text=True)


def ago(**amount):
    return (datetime.now(UTC) - timedelta(**amount)).isoformat()


def feed(redis, entries):
    redis.publish(entries)
    redis.await_empty()


def alerts(service):
    rows = reversed(service.json("alerts"))
    return [(row["tenant_id"], row["topic"].rpartition(".")[2]) for row in rows]


def test_rules_silences_and_the_list_of_alerts(redis, new_service):
    service = new_service(**RULES).start()
    for tenant in ("small", "big_co"):
        feed(redis, (make(days, tenant=tenant, time=ago(days=days)) for days in (4, 2, 0)))
    feed(
        redis, (make(n, "success" if n % 3 else "failed", tenant="flaky", ms=n) for n in range(30))
    )
    expected = [
        ("small", "failing"),
        ("small", "disabled"),
        ("big_co", "failing"),
        ("flaky", "failure_rate"),
    ]
    assert alerts(service) == expected

    assert "silenced tenant acme" in run(service, "silence")
    feed(redis, (make(days, time=ago(days=days)) for days in (4, 0)))
    assert alerts(service) == expected
    service.command("silence", "remove", service.json("silence", "list")[0]["id"])
    feed(redis, [make("after", time=ago(days=0))])
    assert alerts(service)[4:] == [("acme", "failing"), ("acme", "disabled")]
    assert len(run(service, "alerts").splitlines()) == 7
    assert "alert.destination.disabled" in run(service, "history", des_1="des")
    (service.folder / "new.toml").write_text("[alerts]\nconsecutive_failures = 3\n")
    assert "alert.destination.consecutive_failure" in run(service, "rules try")


@pytest.fixture(params=["sqlite", "postgres", "clickhouse", "outpost", "outpost-clickhouse"])
def store(request, redis):
    if request.param == "sqlite":
        return {}
    server = request.getfixturevalue("clickhouse" if "clickhouse" in request.param else "postgres")
    if not request.param.startswith("outpost"):
        return {"store": {"url": server.new_database()}}
    url = make_tables(server) if request.param == "outpost" else server.new_outpost_database()
    queue = request.getfixturevalue("rabbit").new_queue()
    return {
        "store": {"url": url},
        "outpost": {"enabled": True, "health": ""},
        "source": {"url": queue.server.url, "queue": queue.name},
    }


def test_questions_resending_copying_and_erasing(
    store, redis, new_sink, new_service, own, tmp_path
):
    need("curl")
    port = str(spare_port())
    sink = new_sink()
    other = new_sink()
    api = API["api"] | {"listen": f"127.0.0.1:{port}"}
    sinks = http(sink, redact=["data.event.data"], destinations=["des"]), http(other, "other")
    service = new_service(*sinks, api=api, **store)
    (service.folder / "secrets").mkdir()
    (service.folder / "secrets/api").write_text("a-token\n")
    service.start()
    entries = [
        published("att_1", code="503", response_data={"body": "=busy"}),
        published("att_2", code="timeout"),
        published("att_3", "success", code="200"),
        published("att_4", to="far", tenant="shop", code="timeout"),
    ]
    for hours, entry in enumerate(entries):
        entry["attempt"]["time"] = ago(hours=hours)
    entries[2]["event"]["data"] = {"order": "A-17"}
    feed(redis, entries)

    assert set(re.findall(r"att_\d", run(service, "--contains"))) == {"att_3"}
    assert "503: =busy" in run(service, "trace")
    assert [
        line.split() for line in run(service, "stats").splitlines() if line[0] != line[0].upper()
    ] == [
        ["acme", "des", "3", "2", "66.7%"],
        ["shop", "far", "1", "1", "100%"],
        ["timeout", "2", "2", "100%"],
    ]
    run(service, "--csv")
    with (service.folder / "acme.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert (row["attempt_id"], row["topic"], row["reply"]) == ("att_1", "invoice.sent", "'=busy")
    page = json.loads(run(service, "curl", **{"8480": port}))
    assert page == {"data": service.json("logs", "--tenant", "acme"), "next": None}

    first = {event["id"] for event in sink.events()}
    streaks = service.streaks()
    sink.taken.clear()
    assert "queued 3 events" in run(service, "resend")
    redis.await_empty()
    assert {event["id"] for event in sink.events()} == first and len(other.events()) == 4
    for event in sink.events():
        data = event["data"]
        assert (
            event["time"][:23] == data["attempt"]["time"][:23]
            and data["event"]["data"] == "[redacted]"
        )
        assert data["destination"] == {"id": "des", "tenant_id": "acme"}
    assert service.streaks() == streaks

    assert "copied 4 entries" in run(service, "store copy")
    backup = own(
        Service(tmp_path / "b", store={"url": f"sqlite:///{service.folder}/backup.sqlite"})
    )
    assert backup.command("logs", "--json") == service.command("logs", "--json")
    assert "3 rows" in run(service, "erase") and service.saved() == 1


def test_dead_letters_are_picked_by_tenant_and_sink(redis, new_sink, new_service):
    refusing = new_sink(413)
    sinks = (
        http(refusing, "a", tenants=["acme"]),
        http(refusing, "b", buffer="disk", redact=["data"]),
    )
    service = new_service(*sinks, broker={"max_deliveries": 1}).start()
    redis.publish([make(1), make(2, tenant="shop"), b"{"])
    eventually(lambda: len(redis.dead_reasons()) == 4)
    assert len(service.json("dlq", "list", "--tenant", "acme")) == 2
    assert service.json("dlq", "purge", "--tenant", "acme", "--sink", "b") == [{"purged": 1}]
    refusing.answer = 204
    assert service.json("dlq", "replay", "--sink", "b") == [{"replayed": 1}]
    assert eventually(refusing.events)[0]["tenant_id"] == "shop"
    assert sorted(row["sinks"] for row in service.json("dlq", "list")) == [[], ["a"]]


def test_bad_questions_are_refused_by_name(new_service, new_sink):
    service = new_service(http(new_sink(), topics=["alert.*"]))
    service.command("run", "--drain")
    for words, named in [
        ("logs --code 5x", "--code"),
        ("logs --tenant a --tenant b", "--tenant"),
        ("logs --json --csv", "--csv"),
        ("stats --by week", "--by"),
        ("stats", "--by"),
        ("alerts --since soon", "--since"),
        ("silence add --tenant a --for 2", "--for"),
        ("silence add --tenant a --for 0s", "--for"),
        ("store copy backup.sqlite", "URL"),
        (f"store copy sqlite:///{service.folder}/state/../state/logs.sqlite", "the store itself"),
        ("resend --sink ops --since 1d --until 2d", "--since"),
        ("dlq purge", "--all"),
    ]:
        assert named in service.command(*words.split(), code=2)
    said = service.command("store", "copy", f"sqlite:///{service.config}", code=69)
    assert "cannot copy there" in said and "backup" not in said
    service.set(alerts={"rules": [{"tenants": ["a"], "failure_rate": 0.25}]})
    assert "1 attempt in 400" in str(service.json("check"))
    assert "no sink typo" in service.command("resend", "--sink", "typo", code=1)
    assert "takes no attempt" in service.command("resend", "--sink", "ops", code=1)
