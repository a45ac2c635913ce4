import pytest

from pipeline.entry.parsing import parse
from pipeline.errors import NeedsPersonError
from pipeline.outpost.successes import SavedSuccesses
from pipeline.outpost.tables.types import detect_store, tables_at
from pipeline.store.copy import copy_rows
from pipeline.store.interface import Query
from pipeline.store.refusals import save_all_but_refused
from pipeline.store.types import store_at
from tests.support.entries import YESTERDAY, to_bytes
from tests.support.outpost import make_tables, published


@pytest.fixture
def store(clickhouse):
    return tables_at(clickhouse.new_outpost_database("blue_"), "", "blue")


@pytest.fixture
def writer(store, own):
    return own(store.open_writer())


@pytest.fixture
def sql(store, clickhouse):
    return lambda text: clickhouse.run(text, store.url)


def save(writer, *entries):
    parsed = [parse(to_bytes(entry), str(n), 0, lax=True) for n, entry in enumerate(entries)]
    return save_all_but_refused(writer, parsed)


def test_only_a_first_attempt_writes_its_event_and_the_last_copy_wins(writer, sql):
    copy = published("a", event="e", code="x")
    save(writer, published("a", event="e"), published("b", event="e"), copy)
    save(writer, published("c", attempt_number=2))
    assert sql("SELECT event_id FROM blue_events") == [("e",)]
    rows = sql("SELECT attempt_id, code FROM blue_attempts ORDER BY 1")
    assert rows == [("a", "x"), ("b", "500"), ("c", "500")]


def test_values_are_written_as_go_writes_them(writer, sql):
    full = published("full", data="@", time="2026-03-01T16:00:01.123999+07:00")
    full["event"] |= {"metadata": {"k": "<é\u2028", "a": None}, "time": "1969-12-31T23:59:59.9985Z"}
    full["event"]["matched_destination_ids"] = ["a'b", "\\"]
    bare = {"event": {"id": "e"}, "attempt": {"id": "bare", "destination_id": "", "status": "?"}}
    payload = rb'{"b": 1E400,"a":"\ud83d\u0000"}'
    save(writer, to_bytes(full).replace(b'"@"', payload), bare)
    times = "toUnixTimestamp64Milli(attempt_time), toUnixTimestamp64Milli(event_time)"
    metadata = '{"a":"","k":"\\u003cé\\u2028"}'
    assert sql(f"SELECT {times}, metadata, data, response_data FROM blue_attempts ORDER BY 1") == [
        (0, 0, "{}", "null", "null"),
        (1772355601123, -1, metadata, payload.decode(), '{"status":500}'),
    ]
    assert sql("SELECT metadata, matched_destination_ids FROM blue_events ORDER BY event_id") == [
        ("{}", []),
        (metadata, ["a'b", "\\"]),
    ]


@pytest.mark.parametrize(
    ("part", "field", "value"),
    [("attempt", "code", 500), ("event", "time", "soon"), ("event", "metadata", {"a": 1})],
)
def test_an_entry_that_outpost_could_not_read_costs_only_itself(writer, sql, part, field, value):
    bad = published("bad")
    bad[part][field] = value
    assert list(save(writer, published("a"), bad, published("b"))) == ["1"]
    assert (
        sql("SELECT count() FROM blue_attempts") == sql("SELECT count() FROM blue_events") == [(2,)]
    )


def test_a_long_id_is_saved_and_found(store, writer, own):
    save(writer, published(name := "x" * 300_000))
    assert [row.attempt_id for row in own(store.open_reader()).search(Query())] == [name]


def test_retention_keeps_an_old_event_while_it_has_a_new_attempt(writer, sql):
    retry = published("retry", event="kept", ms=5000, attempt_number=2)
    retry["event"]["time"] = YESTERDAY.isoformat()
    save(writer, published("a", event="kept"), published("b"), retry)
    assert writer.delete_before(int(YESTERDAY.timestamp() + 1) * 10**6, 100) == 2
    assert sql("SELECT event_id FROM blue_events") == [("kept",)]


@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO {} SELECT 2, 0, 9",
        "INSERT INTO {} SELECT 4, 1, 9",
        "TRUNCATE TABLE {}",
        "DROP TABLE {}",
    ],
)
def test_a_schema_that_is_behind_is_refused(store, sql, change):
    sql(change.format("blue_schema_migrations"))
    with pytest.raises(NeedsPersonError, match=r"blue_schema_migrations.* migration"):
        store.open_writer()


def test_a_newer_schema_is_a_warning(writer, sql):
    sql("INSERT INTO blue_schema_migrations SELECT 4, 0, 9")
    writer.check()
    assert "migration 4" in writer.warnings[0] and not save(writer, published("a"))


@pytest.mark.parametrize("kind", ["sqlite", "outpost-postgres"])
def test_rows_that_are_copied_out_and_back_are_the_same(
    kind, store, writer, sql, clickhouse, own, tmp_path, request
):
    def copy(source, target):
        steps = list(copy_rows(own(source.open_reader()), own(target.open_target())))
        assert not [step.refused for step in steps if step.refused]
        return sum(step.copied for step in steps)

    def dump(url):
        select = "SELECT * FROM blue_{} FINAL ORDER BY ALL"
        return [clickhouse.run(select.format(table), url) for table in ("attempts", "events")]

    first = published("first", event="e", time="2026-03-01T09:00:01.1239Z")
    first["event"]["metadata"] = {"b": "<", "a": "é"}
    retry = published("retry", event="e", attempt_number=2, response_data=None)
    save(writer, first, retry, published("lone", attempt_number=3, tenant="other"))
    between = store_at(f"sqlite:///{tmp_path}/backup")
    if kind == "outpost-postgres":
        between = tables_at(make_tables(request.getfixturevalue("postgres")), "", "blue")
    restored = detect_store(clickhouse.new_outpost_database("blue_"), "", "blue")
    assert [copy(store, between), copy(between, restored), copy(between, restored)] == [3, 3, 0]
    assert dump(restored.url) == dump(store.url) and not store.copy_warnings()
    sql("INSERT INTO blue_events (event_id) SELECT 'unmatched'")
    assert "left out 1 row of `events`" in store.copy_warnings()[0]


def test_a_destinations_latest_success_is_found_behind_its_failures(store, writer):
    save(writer, *(published(n, "success" if n in (1, 2) else "failed", ms=n) for n in range(80)))
    start_ns = int(YESTERDAY.timestamp()) * 10**9
    ranges = {"acme\tdes": (start_ns, start_ns + 10**9), "acme\tother": (start_ns, 2 * start_ns)}
    assert SavedSuccesses(store).latest(ranges) == {"acme\tdes": start_ns + 2 * 10**6}
