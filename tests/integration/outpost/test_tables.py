import json
from datetime import UTC, datetime

import pytest

from pipeline.entry.parsing import parse
from pipeline.errors import NeedsPersonError
from pipeline.outpost.tables.postgres.store import OutpostPostgres
from pipeline.store.interface import Query
from pipeline.store.refusals import save_all_but_refused
from tests.support.entries import YESTERDAY, to_bytes
from tests.support.outpost import make_tables, published, run_sql


@pytest.fixture
def url(postgres):
    return make_tables(postgres)


@pytest.fixture
def writer(url, own):
    return own(OutpostPostgres(url).open_writer())


def save(writer, *entries):
    parsed = [parse(to_bytes(entry), str(n), 0, lax=True) for n, entry in enumerate(entries)]
    return save_all_but_refused(writer, parsed)


def test_only_a_first_attempt_writes_its_event_and_a_copy_updates_its_result(url, writer):
    save(writer, published("a", event="e"), published("b", event="e"), published("a", code="x"))
    save(writer, published("c", attempt_number=2), published("b", "success", manual=True))
    assert [row["id"] for row in run_sql(url, "SELECT id FROM events ORDER BY 1")] == ["e", "e-b"]
    rows = run_sql(url, "SELECT id, status, code, manual FROM attempts ORDER BY id")
    assert [tuple(row.values()) for row in rows] == [
        ("a", "failed", "500", False),
        ("b", "success", "500", False),
        ("c", "failed", "500", False),
    ]


def test_absent_fields_are_gos_zero_values(url, writer):
    save(
        writer, {"event": {"id": "e"}, "attempt": {"id": "a", "destination_id": "", "status": "?"}}
    )
    (row,) = run_sql(url, "SELECT * FROM attempts")
    assert row["time"] == row["event_time"] == datetime(1, 1, 1, tzinfo=UTC)
    assert (row["code"], row["response_data"], row["event_metadata"]) == ("", "null", {})
    assert (row["attempt_number"], row["event_id"], row["event_data"]) == (0, "", "null")


def test_a_payload_keeps_its_bytes_and_a_reply_is_written_as_go_does(url, writer):
    payload = rb'{"b": 1E400,"a":"\ud83d\u0000"}'
    reply = rb'{"z":[1.0,1e21,1e-7,-0,9007199254740993],"a":"<\u00e9\ud83d\u0000\u2028"}'
    body = to_bytes(published("a", data="@", response_data="#"))
    save(writer, body.replace(b'"@"', payload).replace(b'"#"', reply))
    (row,) = run_sql(url, "SELECT event_data, response_data FROM attempts")
    assert row["event_data"] == payload.decode()
    assert row["response_data"] == (
        '{"a":"\\u003c\xe9\ufffd\\u0000\\u2028","z":[1,1e+21,1e-7,-0,9007199254740992]}'
    )


@pytest.mark.parametrize(
    ("part", "field", "value"),
    [
        ("attempt", "code", 500),
        ("attempt", "code", "\0"),
        ("attempt", "response_data", "text"),
        ("attempt", "attempt_number", 2**31),
        ("attempt", "id", bytes(range(256)).hex() + str(3**20000 % 10**4000)),
        ("attempt", "time", "0001-01-01T00:00:00+01:00"),
        ("event", "time", "soon"),
        ("event", "metadata", {"a": 1}),
        ("event", "metadata", {"a": "\0"}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_entry_that_cannot_be_saved_costs_only_itself(url, writer, part, field, value):
    bad = published("bad")
    bad[part][field] = value * 3 if field == "id" else value
    assert list(save(writer, published("a"), bad, published("b"))) == ["1"]
    assert (
        len(run_sql(url, "SELECT 1 FROM attempts"))
        == len(run_sql(url, "SELECT 1 FROM events"))
        == 2
    )


def test_rows_are_searched_newest_first_through_ties(url, writer, own):
    save(writer, *[published(f"{n:03}", "uncertain" if n % 2 else "success") for n in range(250)])
    save(writer, published("other", tenant="t\t%", ms=1))
    reader = own(OutpostPostgres(url).open_reader())
    found = [row.attempt_id for row in reader.search(Query(tenant_id="acme"), 230)]
    assert found == [f"{n:03}" for n in range(249, 19, -1)]
    assert reader.count(Query(failed=True, until_us=int(YESTERDAY.timestamp()) * 10**6 + 1)) == 125
    (row,) = reader.search(Query(tenant_id="t\t%"))
    assert json.loads(row.event)["data"] == {"n": "other"} and row.failed
    assert json.loads(row.attempt)["response_data"] == {"status": 500}


def test_retention_keeps_an_old_event_while_it_has_a_new_attempt(url, writer):
    retry = published("retry", event="kept", ms=5000, attempt_number=2)
    save(writer, published("a", event="kept"), published("b"), retry)
    assert writer.delete_before(int(YESTERDAY.timestamp() + 1) * 10**6, 100) == 2
    assert run_sql(url, "SELECT id FROM events") == [{"id": "kept"}]


@pytest.mark.parametrize(
    "change",
    ["UPDATE {} SET version = 9", "UPDATE {} SET dirty = true", "DELETE FROM {}", "DROP TABLE {}"],
)
def test_a_schema_that_is_behind_is_refused(url, change):
    run_sql(url, change.format("schema_migrations"))
    with pytest.raises(NeedsPersonError, match="migration"):
        OutpostPostgres(url).open_writer()


def test_a_newer_schema_is_a_warning(url, writer):
    run_sql(url, "UPDATE schema_migrations SET version = 11")
    writer.check()
    assert "migration 11" in writer.warnings[0] and not save(writer, published("a"))
