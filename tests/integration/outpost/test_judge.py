import itertools
import json
import time

import pytest

from pipeline.alerts.settings import AlertSettings
from pipeline.broker.health.judge import Judge
from pipeline.entry.parsing import entry_key, parse
from pipeline.errors import LogmqError
from pipeline.outpost.judge import OutpostDestinations, OutpostJudge
from pipeline.store.types import store_at
from tests.support.entries import make, to_bytes
from tests.support.outpost import DestinationKeys

ALERTS = AlertSettings(4, (50, 100), auto_disable=True, exhausted_scope="destination")
OPTIONS = {"deployment_id": "blue"}
_numbers = itertools.count(1)


@pytest.fixture
def broker(join):
    return join()


@pytest.fixture
def client(broker, shared_redis):
    return shared_redis.client


@pytest.fixture
def keys(client):
    return DestinationKeys(client, prefix="blue:").create()


def attempts(statuses, **fields):
    """One made now for each letter: `f` failed, and `s` did not."""
    made = []
    for letter in statuses:
        number = next(_numbers)
        status = "failed" if letter == "f" else "success"
        body = to_bytes(
            make(fields.get("name", number), status, time=None, **fields.get("more", {}))
        )
        made.append(parse(body, f"1-{number}", time.time_ns() // 10**6, lax=True))
    return made


@pytest.fixture(autouse=True)
def store(tmp_path, own, monkeypatch):
    """It stands for Outpost's tables, which are read through the same interface."""
    monkeypatch.setitem(OPTIONS, "store", store_at(f"sqlite:///{tmp_path}/rows.sqlite"))
    return own(OPTIONS["store"].open_writer())


def judge(broker, entries, kind=OutpostJudge):
    """By index, the names of the alerts; or what was found instead."""
    options = OPTIONS if kind is OutpostJudge else {}
    keys = [entry_key(entry.tenant_id, entry.attempt_id) for entry in entries]
    found = kind(broker, ALERTS, **options).judge(entries, keys)
    return {
        index: f if isinstance(f, str) else [alert.kind.name for alert in f.verdict]
        for index, f in found.items()
        if isinstance(f, str) or f.verdict
    }


DISABLING = {1: ["level"], 3: ["level", "disabled_at"]}


def test_disabling_changes_one_field_of_the_record_and_one_of_its_summary(broker, client, keys):
    summary = rb'{"filter":{"disabled":false,"n":1E400,"s":"\u003c","o":{}},"disabled":%b}'
    client.hset(keys.summaries, "des", summary % b"false")
    before = client.hgetall(keys.record)
    assert judge(broker, attempts("fffff")) == DISABLING
    assert client.hget(keys.summaries, "des") == summary % b"true"
    assert client.hgetall(keys.record).items() - before.items() == {
        (b"disabled_at", client.hget("{logmq}:logmq:disabled", "acme\tdes"))
    }


def test_a_crash_before_the_record_is_written_is_made_good_once(broker, keys):
    entries = attempts("ffff")
    assert judge(broker, entries, Judge) == DISABLING and not keys.is_disabled
    assert judge(broker, entries) == DISABLING and keys.is_disabled
    keys.set_disabled_at(None)
    assert judge(broker, entries) == DISABLING and not keys.is_disabled


def test_enabling_in_outpost_starts_afresh_and_older_failures_do_not_count(broker, keys):
    first = attempts("ffff")
    late = attempts("ffff")
    time.sleep(0.002)
    judge(broker, first)
    keys.set_disabled_at(None)
    (listed,) = OutpostDestinations(broker, ALERTS, "blue").scan()
    assert (listed.failures, listed.disabled_at) == (0, None)
    assert judge(broker, late) == {} and not keys.is_disabled
    assert judge(broker, attempts("ffff")) == DISABLING and keys.is_disabled


@pytest.mark.parametrize("at_once", [False, True])
def test_a_backlog_leaves_a_destination_that_has_recovered_enabled(broker, client, keys, at_once):
    entries = attempts("ffffsffffs")
    for part in [entries] if at_once else [entries[:4], entries[4:9], entries[9:]]:
        time.sleep(0.002)
        found = judge(broker, part)
        assert keys.is_disabled == part[-1].failed
    assert found[len(part) - 1] == ["recovered"] and not client.keys("*:mirrored")


def test_a_crash_before_the_record_is_enabled_again_is_made_good(broker, keys):
    entries = attempts("ffffs")
    judge(broker, entries[:4])
    assert judge(broker, entries[4:], Judge) == {0: ["recovered"]} and keys.is_disabled
    assert judge(broker, entries[4:]) == {0: ["recovered"]} and not keys.is_disabled


@pytest.mark.parametrize("by", ["tenant", "command"])
def test_no_success_takes_back_what_a_person_disabled_after_logmq(broker, keys, by):
    entries = attempts("ffffs")
    judge(broker, entries[:4])
    if by == "tenant":
        keys.set_disabled_at(time.time_ns() // 10**6 + 5)
    else:
        OutpostDestinations(broker, ALERTS, "blue").set_enabled("acme", "des", enable=False)
    assert judge(broker, entries[4:]) == {} and keys.is_disabled
    keys.set_disabled_at(None)
    time.sleep(0.01)
    assert judge(broker, attempts("s")) == {0: ["recovered"]}


def test_a_success_that_outposts_service_saved_ends_the_streak_but_not_the_alert(
    broker, client, keys, store
):
    assert judge(broker, attempts("fff")) == {1: ["level"]}
    time.sleep(0.002)
    store.save(attempts("s"))
    client.sadd(keys.streak, "outposts")
    time.sleep(0.002)
    entries = attempts("ffs")
    store.save(entries)  # Its own rows are saved before they are judged.
    assert judge(broker, entries) == {0: ["level"], 2: ["recovered"]} and not keys.is_disabled


@pytest.mark.parametrize("since", [b"1000", b"1970-01-01T01:00:01.000000001+01:00"])
def test_one_that_its_tenant_disabled_is_not_disabled_again(broker, client, keys, since):
    keys.set_disabled_at(since)
    assert judge(broker, attempts("ffff")) == {1: ["level"], 3: ["level"]}
    assert client.hget(keys.record, "disabled_at") == since
    destinations = OutpostDestinations(broker, ALERTS, "blue")
    assert [row.disabled_at for row in destinations.scan()] == ["1970-01-01T00:00:01.000Z"]
    assert destinations.set_enabled("acme", "des", enable=True) and not keys.is_disabled


@pytest.mark.parametrize("oddity", ["deleted", "missing", "no hash", "bad summary", "other id"])
def test_a_record_that_is_deleted_or_not_understood_is_left_alone(broker, client, keys, oddity):
    {
        "deleted": lambda: client.hset(keys.record, "deleted_at", 1000),
        "missing": lambda: client.delete(keys.record, keys.summaries),
        "no hash": lambda: client.mset({keys.record: "x", keys.streak: "x"}),
        "bad summary": lambda: client.hset(keys.summaries, "des", "[]"),
        "other id": lambda: client.hset(keys.record, "id", "x"),
    }[oddity]()
    before = {key: client.dump(key) for key in client.keys("blue:*")}
    assert ("disabled_at" in judge(broker, attempts("ffff"))[3]) == (oddity != "deleted")
    with pytest.raises(LogmqError, match="has no destination des"):
        OutpostDestinations(broker, ALERTS, "blue").set_enabled("acme", "des", enable=False)
    assert {key: client.dump(key) for key in client.keys("blue:*")} == before


def test_outposts_streak_is_carried_on_without_its_alerts_and_then_deleted(broker, client, keys):
    client.sadd(keys.streak, "done", "x", "unacked")
    client.set("blue:logmq:processed:done", "processed")
    again = attempts("f", name="done") + attempts("f", name="unacked")
    assert judge(broker, again) == {0: "copy"} and not client.exists(keys.streak)
    assert judge(broker, attempts("fs")) == {0: ["level", "disabled_at"], 1: ["recovered"]}


def test_a_streak_that_outpost_kept_after_an_enable_is_not_carried_on(broker, client, keys):
    client.sadd(keys.streak, *(f"old-{n}" for n in range(10)))
    assert judge(broker, attempts("ffff")) == DISABLING


def test_outposts_window_for_exhausted_retries_is_carried_on(broker, client):
    client.set("blue:opevents:exhausted:acme:des", "processed", ex=3600)
    last = {"attempt_number": 11}
    entries = attempts("f", more=last) + attempts("f", more=last | {"to": "other"})
    assert judge(broker, entries) == {1: ["exhausted"]}


def test_the_commands_change_outposts_record_whatever_its_ids_hold(broker, client):
    one = DestinationKeys(client, "a\tb", "c" * 300, "blue:").create()
    other = DestinationKeys(client, "a", "b\t" + "c" * 300, "blue:").create()
    destinations = OutpostDestinations(broker, ALERTS, "blue")
    assert destinations.set_enabled("a\tb", "c" * 300, enable=False)
    assert [(d.tenant_id, bool(d.disabled_at)) for d in destinations.scan()] == [("a\tb", True)]
    assert one.is_disabled and not other.is_disabled
    assert destinations.set_enabled("a\tb", "c" * 300, enable=True) and not one.is_disabled
    assert json.loads(client.hget(one.summaries, "c" * 300))["id"] == "c" * 300
