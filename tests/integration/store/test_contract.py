"""The contract that every type of store passes."""

import contextlib
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random

import psycopg
import pytest
from msgspec.structs import replace

from pipeline.entry.parsing import parse
from pipeline.errors import LogmqError, NeedsPersonError
from pipeline.store.interface import Query
from pipeline.store.refusals import save_all_but_refused
from pipeline.store.types import store_at
from tests.support.entries import YESTERDAY, make, to_bytes

START_US = int(YESTERDAY.timestamp()) * 10**6


@pytest.fixture(params=["sqlite", "postgres", "clickhouse"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/odd %3F name.db"
    return request.getfixturevalue(request.param).new_database()


@pytest.fixture
def writer(url, own):
    return own(store_at(url).open_writer())


@pytest.fixture
def reader(url, writer, own):
    return own(store_at(url).open_reader())


@pytest.fixture
def run_sql(url, tmp_path, request):
    def run(*, sqlite, postgres, clickhouse):
        if url.startswith("clickhouse"):
            request.getfixturevalue("clickhouse").run(clickhouse, url)
        elif url.startswith("sqlite"):
            with contextlib.closing(sqlite3.connect(tmp_path / "odd ? name.db")) as db:
                db.executescript(sqlite)
        else:
            with psycopg.connect(url) as db:
                db.execute(postgres)

    return run


def check(test):
    name = f"c{abs(hash(test))}"
    return f"ALTER TABLE logmq_entries ADD CONSTRAINT IF NOT EXISTS unlucky_{name} CHECK {test}"


def view(value):
    return f"CREATE MATERIALIZED VIEW v ENGINE = Null AS SELECT {value} AS x FROM logmq_entries"


def parsed(entries, taken_ms=0):
    return [parse(to_bytes(entry), f"1-{n}", taken_ms) for n, entry in enumerate(entries)]


def found(reader, limit=None, **filters):
    return [row.attempt_id for row in reader.search(Query(**filters), limit)]


def test_payloads_and_odd_ids_come_back_as_they_went_in(writer, reader):
    tenant = "'; DROP TABLE entries; -- %s ? \\ 東京"
    body = to_bytes(make("a", tenant=tenant, data="@")).replace(b'"@"', rb'[1E400,"\u0000\ud83d"]')
    (entry,) = parsed([body])
    writer.save([entry])
    (row,) = reader.search(Query(tenant_id=tenant))
    assert (row.event, row.attempt) == (entry.event, entry.attempt)


def test_the_first_copy_is_the_one_kept_even_with_no_time(writer, reader):
    first = make("a", time=None, data=1)
    second = make("a", time=None, data=2)
    writer.save(parsed([first, second, make("a", tenant="other")], taken_ms=1000))
    writer.save(parsed([second], taken_ms=10**12))
    assert reader.count(Query()) == 2
    assert b'"data": 1' in next(reader.search(Query(tenant_id="acme"))).event


def test_copies_are_caught_and_forgotten_in_a_large_table(writer, reader):
    def batch(start):
        return [replace(first, attempt_id=str(n), time_us=n) for n in range(start, start + 1000)]

    (first,) = parsed([make(0)])
    for start in (*range(0, 34_000, 1000), 0, 32_500, 33_500):
        writer.save(batch(start))
    assert reader.count(Query()) == 34_500 and found(reader, attempt_id="5") == ["5"]
    assert writer.delete_before(10**6, 10**6) == 34_500
    for start in (33_000, 0):
        writer.save(batch(start))
    assert reader.count(Query()) == 2000 and found(reader, attempt_id="5") == ["5"]


def test_every_filter_agrees_with_a_plain_scan_across_pages(writer, reader):
    random = Random(1)
    entries = parsed(
        make(n, random.choice(["success", "failed"]), to=f"d{n % 3}", tenant=f"t{n % 2}",
             event=f"e{n % 1000}", ms=random.randrange(500))
        for n in range(9000)
    )  # fmt: skip
    for start in range(0, 9000, 777):
        writer.save(entries[start : start + 777])
    newest_first = sorted(entries, key=lambda entry: entry.time_us)[::-1]
    since = START_US + 100_000
    until = START_US + 400_000
    for equal in (
        {},
        {"failed": True},
        {"tenant_id": "t1"},
        {"destination_id": "d2", "failed": False},
        {"event_id": "e7", "tenant_id": "t1"},
        {"attempt_id": "8999"},
        {"tenant_id": ""},
    ):
        matches = [e for e in newest_first if all(getattr(e, k) == v for k, v in equal.items())]
        assert found(reader, **equal) == [e.attempt_id for e in matches]
        within = [e.attempt_id for e in matches if since <= e.time_us < until]
        assert found(reader, 1100, since_us=since, until_us=until, **equal) == within[:1100]
        assert reader.count(Query(since_us=since, until_us=until, **equal)) == len(within)


def test_rows_of_one_time_are_paged_without_loss(writer, reader):
    (first,) = parsed([make(0)])
    for start in range(0, 9000, 1000):
        writer.save(
            [
                replace(first, attempt_id=str(n), time_us=0, failed=n % 3 == 0)
                for n in range(start, start + 1000)
            ]
        )
    for filters in ({}, {"tenant_id": "acme"}, {"since_us": 0, "until_us": 1}):
        assert found(reader, **filters) == list(map(str, reversed(range(9000))))


def test_retention_deletes_old_rows_a_step_at_a_time(url, writer, reader):
    writer.save(parsed(make(n, ms=n) for n in range(10)))
    steps = [7, 0, 0] if url.startswith("clickhouse") else [4, 3, 0]
    assert [writer.delete_before(START_US + 7000, 4) for _ in range(3)] == steps
    assert found(reader) == ["9", "8", "7"]


def test_a_refused_entry_is_singled_out(writer, reader, run_sql):
    run_sql(
        sqlite="CREATE TRIGGER no BEFORE INSERT ON entries WHEN new.attempt_id = '13' "
        "BEGIN SELECT RAISE(ABORT, 'unlucky'); END",
        postgres="ALTER TABLE logmq_entries ADD CONSTRAINT unlucky CHECK (attempt_id <> '13')",
        clickhouse=check("attempt_id <> '13'"),
    )
    refused = save_all_but_refused(writer, parsed(map(make, range(40))))
    assert list(refused) == ["1-13"] and "unlucky" in refused["1-13"]
    assert reader.count(Query()) == 39


def test_a_lone_refused_entry_is_its_own_fault_whatever_the_error(writer, reader, run_sql):
    run_sql(
        sqlite="CREATE TRIGGER no BEFORE INSERT ON entries WHEN new.tenant_id != 'acme' "
        "BEGIN SELECT json(new.tenant_id || '{'); END",
        postgres="CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        "IF new.tenant_id <> 'acme' THEN RAISE USING errcode = new.destination_id; END IF; "
        "RETURN new; END $$; CREATE TRIGGER no BEFORE INSERT ON logmq_entries FOR EACH ROW "
        "EXECUTE FUNCTION no()",
        clickhouse=check("tenant_id = 'acme'"),
    )
    (good,) = parsed([make("good")])
    for code in ("P0001", "42501", "40001", "53100", "57014", "08006", "XX000", "ZZ999"):
        bad = parsed([make("bad", tenant="other", to=code)])
        assert list(save_all_but_refused(writer, bad, good)) == ["1-0"]
    assert reader.count(Query()) == 0


@pytest.mark.parametrize(
    ("sqlite", "postgres_sql", "clickhouse_sql"),
    [
        ("DROP TABLE entries", "DROP TABLE logmq_entries", check("0")),
        (
            "CREATE TRIGGER no BEFORE INSERT ON entries BEGIN SELECT RAISE(ABORT, 'no'); END",
            "ALTER TABLE logmq_entries ADD owner text NOT NULL",
            "ALTER TABLE logmq_entries ADD COLUMN owner UInt8 MATERIALIZED toUInt8(event)",
        ),
        (
            "ALTER TABLE entries ADD owner text CHECK (owner NOT NULL)",
            "CREATE TABLE tenants (id text PRIMARY KEY); ALTER TABLE logmq_entries "
            "ADD FOREIGN KEY (tenant_id) REFERENCES tenants DEFERRABLE INITIALLY DEFERRED",
            check("tenant_id IN ('nobody')"),
        ),
        (
            "CREATE TRIGGER no BEFORE INSERT ON entries BEGIN SELECT RAISE(IGNORE); END",
            "CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'; "
            "CREATE TRIGGER no BEFORE INSERT ON logmq_entries FOR EACH ROW EXECUTE FUNCTION no()",
            view("throwIf(event != '')"),
        ),
        (
            "ALTER TABLE entries ADD x CHECK (length(attempt) < 100)",
            "ALTER TABLE logmq_entries ADD CHECK (length(attempt) < 100)",
            check("length(attempt) < 100"),
        ),
    ],
    ids=["dropped", "trigger or column", "constraint", "skipping trigger", "size limit"],
)
@pytest.mark.parametrize("count", [1, 50])
def test_a_store_that_refuses_every_row_blames_no_entry(
    writer, run_sql, sqlite, postgres_sql, clickhouse_sql, count
):
    run_sql(sqlite=sqlite, postgres=postgres_sql, clickhouse=clickhouse_sql)
    before, *entries = parsed(map(make, range(count + 1)))
    with pytest.raises(NeedsPersonError, match="refuses every row"):
        save_all_but_refused(writer, entries, before)


def test_a_store_that_breaks_while_a_batch_is_halved_blames_no_entry(writer, run_sql, monkeypatch):
    def refuse(test):
        run_sql(
            sqlite=f"CREATE TRIGGER IF NOT EXISTS [{test}] BEFORE INSERT ON entries "
            f"WHEN new.{test} BEGIN SELECT RAISE(ABORT, 'no'); END",
            postgres=f"ALTER TABLE logmq_entries ADD CHECK (NOT {test}) NOT VALID",
            clickhouse=check(f"NOT {test}"),
        )

    def save(entries, **options):
        real(entries, **options)
        if len(entries) == 4:
            refuse("attempt_id <> ''")

    real = writer.save
    refuse("attempt_id = '7'")
    monkeypatch.setattr(writer, "save", save)
    with pytest.raises(NeedsPersonError):
        save_all_but_refused(writer, parsed(map(make, range(8))))


def test_nodes_start_together_and_save_overlapping_batches(url, own):
    def node(seed):
        entries = parsed(map(make, range(1500)))
        Random(seed).shuffle(entries)
        with contextlib.closing(store_at(url).open_writer()) as writer:
            for start in range(0, 1500, 500):
                writer.save(entries[start : start + 500])
            return writer.identity()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(node, range(4)))) == 1
    assert own(store_at(url).open_reader()).count(Query()) == 1500


def test_a_new_sqlite_file_is_opened_once_anothers_lock_ends(tmp_path, own):
    path = tmp_path / "logs.sqlite"
    other = own(sqlite3.connect(path, isolation_level=None, check_same_thread=False))
    other.execute("PRAGMA user_version = 0")
    other.execute("BEGIN IMMEDIATE")
    threading.Timer(0.2, other.rollback).start()
    own(store_at(f"sqlite:///{path}").open_writer()).save(parsed([make(1)]))
    assert other.execute("SELECT count(*) FROM entries").fetchone() == (1,)


def test_a_newer_schema_is_refused(url, writer, run_sql):
    run_sql(
        sqlite="PRAGMA user_version = 99",
        postgres="UPDATE logmq_schema SET version = 99",
        clickhouse="ALTER TABLE logmq_entries MODIFY COMMENT 'logmq schema 99'",
    )
    for open_store in (store_at(url).open_writer, store_at(url).open_reader):
        with pytest.raises(LogmqError, match="schema version 99"):
            open_store()


def test_reading_creates_nothing(url):
    for _ in range(2):
        with pytest.raises(LogmqError, match="there is no log store at"):
            store_at(url).open_reader()
