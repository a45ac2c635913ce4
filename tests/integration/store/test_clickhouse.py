"""What is particular to ClickHouse. test_contract.py and test_questions.py have the rest."""

import pytest
from msgspec.structs import replace

from pipeline.entry.parsing import parse
from pipeline.errors import NeedsPersonError, SettingsError
from pipeline.outpost.tables.types import tables_at
from pipeline.store.clickhouse import connection, searching
from pipeline.store.clickhouse import writer as own_writer
from pipeline.store.clickhouse.address import address_of
from pipeline.store.interface import Query, TooSlowError
from pipeline.store.refusals import save_all_but_refused
from pipeline.store.types import check_url, store_at
from tests.support.clickhouse import ClickHouseServer
from tests.support.entries import make, to_bytes
from tests.support.outpost import published


@pytest.fixture(params=["logmq_entries", "attempts"])
def table(request):
    return request.param


@pytest.fixture
def store(table, clickhouse):
    if table == "attempts":
        return tables_at(clickhouse.new_outpost_database(), "", "")
    return store_at(clickhouse.new_database())


@pytest.fixture
def writer(store, own):
    return own(store.open_writer())


@pytest.fixture
def reader(store, writer, own):
    return own(store.open_reader())


@pytest.fixture
def sql(store, table, writer, clickhouse):
    return lambda text: clickhouse.run(text.format(table), store.url)


def parsed(*entries):
    return [parse(to_bytes(entry), str(n), 10**13, lax=True) for n, entry in enumerate(entries)]


def names(rows):
    return [row.attempt_id for row in rows]


def test_copies_that_are_not_merged_are_listed_and_counted_once(
    table, writer, reader, sql, monkeypatch
):
    monkeypatch.setattr(own_writer, "RECENT_ROWS", 0)
    sql("SYSTEM STOP MERGES {}")
    writer.save(parsed(published("newest", "success", ms=10**6)))
    for status in ("failed", "uncertain", "success"):
        writer.save(parsed(*(published(f"{n:03}", status, ms=n // 4) for n in range(300))))
    assert sql("SELECT count() FROM {}")[0][0] > 600
    # logmq's own table keeps the first copy, and Outpost's the last.
    failed = 300 if table == "logmq_entries" else 0
    expected = ["newest", *(f"{n:03}" for n in range(299, -1, -1))]
    for merge in ("SELECT 1", "SYSTEM START MERGES {0}; OPTIMIZE TABLE {0} FINAL"):
        sql(merge)
        assert names(reader.search(Query())) == expected
        assert names(reader.search(Query(), 7)) == expected[:7]
        assert names(reader.outlines(0, 2**60)) == expected[::-1]
        assert sum(map(len, reader.contents())) == reader.count(Query()) == 301
        assert len(list(reader.search(Query(failed=True)))) == failed
        assert len(list(reader.search(Query(failed=False)))) == 301 - failed
        assert reader.tally(Query(), "tenant") == [(("acme",), 301, failed)]


def test_two_nodes_that_save_an_entry_without_a_time_at_once_leave_one_row(
    clickhouse, own, monkeypatch
):
    store = store_at(clickhouse.new_database())
    first, second = (own(store.open_writer()) for _ in range(2))

    def copies(taken_ms):
        return [parse(to_bytes(make("a", tenant=t, time=None)), "1-0", taken_ms) for t in "xy"]

    look_up = second._recently_saved

    def save_meanwhile(crcs):
        found = look_up(crcs)
        first.save(copies(10**12))
        return found

    monkeypatch.setattr(second, "_recently_saved", save_meanwhile)
    second.save(copies(10**12 + 3))
    rows = own(store.open_reader()).search(Query())
    assert sorted((row.tenant_id, row.time_us // 1000) for row in rows) == [
        ("x", 10**12),
        ("y", 10**12),
    ]


def test_a_user_with_no_grant_on_the_database_is_told_what_to_grant(clickhouse):
    clickhouse.run("CREATE DATABASE ungranted")
    with pytest.raises(NeedsPersonError, match=r"CREATE TABLE.*; grant that"):
        store_at(clickhouse.url("ungranted", "saver")).open_writer()


def test_one_batch_may_span_centuries(writer, reader):
    years = [2, 1600, *range(1900, 2300, 3), 2500, 9999]
    entries = [published(year, time=f"{year:04}-06-01T00:00:00.001Z") for year in years]
    for entry in entries:
        entry["event"]["time"] = entry["attempt"]["time"]
    writer.save(batch := parsed(*entries))
    rows = list(reader.search(Query()))
    assert [row.time_us for row in rows] == [entry.time_us for entry in reversed(batch)]
    assert all(b'"matched_destination_ids":["des"]' in r.event.replace(b" ", b"") for r in rows)
    for index in (0, 1, 5, 60, len(years) - 2):
        since = Query(since_us=batch[index].time_us + 1)
        assert reader.count(since) == len(list(reader.search(since))) == len(years) - index - 1


def test_rows_are_compressed_on_their_way_to_another_host(store, own, monkeypatch):
    monkeypatch.setattr(connection, "is_loopback", lambda host: False)
    writer = own(store.open_writer())
    writer.save(parsed(*(published(n, ms=n, data={"a": "x" * 1000}) for n in range(300))))
    assert writer._db._client.connection.compression
    assert names(own(store.open_reader()).search(Query())) == list(map(str, range(299, -1, -1)))


def test_retention_reaches_rows_of_any_century(writer, reader):
    years = ["0002", "1600", "1969", "2026", "2500"]
    writer.save(batch := parsed(*(published(y, time=f"{y}-06-01T00:00:00Z") for y in years)))
    assert writer.delete_before(batch[3].time_us, 1) == 3
    assert names(reader.search(Query())) == ["2500", "2026"]


def test_a_row_is_there_when_the_save_returns_whatever_the_profile(writer, sql):
    for n in range(5):
        writer.save(parsed(published(n)))
        assert sql("SELECT count() FROM {}") == [(n + 1,)]


def test_large_rows_are_fetched_a_few_at_a_time(writer, reader, monkeypatch):
    def fetch(positions, max_bytes):
        rows = real(positions, max_bytes)
        sizes.append(len(rows))
        return rows

    monkeypatch.setattr(searching, "_MAX_BYTES", 2**20)
    writer.save(parsed(*(published(n, ms=n, data={"a": "x" * 20_000}) for n in range(400))))
    sizes = []
    real = reader._fetch
    monkeypatch.setattr(reader, "_fetch", fetch)
    assert names(reader.search(Query())) == list(map(str, range(399, -1, -1)))
    assert max(sizes) == 50


@pytest.mark.parametrize("is_empty", [True, False])
def test_a_refused_row_costs_only_itself_and_its_payload_is_not_quoted(
    table, writer, reader, sql, is_empty
):
    writer.save(parsed(*[published("earlier")][is_empty:]))
    column = "data" if table == "attempts" else "event"
    sql(f"ALTER TABLE {{}} ADD CONSTRAINT clean CHECK position({column}, 'hush') = 0")
    bad = published("bad", data={"card": "hush-4242"})
    for batch in ([bad], [published("a"), bad, published("b")]):
        (reason,) = save_all_but_refused(writer, parsed(*batch)).values()
        assert "clean" in reason and "4242" not in reason
    assert {*names(reader.search(Query()))} - {"earlier"} == {"a", "b"}
    if table == "attempts":
        assert {*sql("SELECT event_id FROM events")} - {("e-earlier",)} == {("e-a",), ("e-b",)}


def test_a_row_that_the_client_refuses_costs_only_itself(clickhouse, own):
    store = store_at(clickhouse.new_database())
    good, bad = parsed(published("good"), published("bad"))
    refused = save_all_but_refused(
        own(store.open_writer()), [good, replace(bad, event_id="\ud83d")]
    )
    assert list(refused) == ["1"] and own(store.open_reader()).count(Query()) == 1


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("MODIFY SETTING parts_to_throw_insert = 1", "Too many parts.*; see why its merges"),
        ("MODIFY SETTING min_free_disk_ratio_to_perform_insert = 0.999", "; free some of its disk"),
        ("DROP COLUMN topic", "topic.*; undo the change"),
        ("DROP COLUMN topic, ADD COLUMN topic UInt8", "; undo the change"),
        ("MODIFY COLUMN attempt_number String", "another type.*; undo the change"),
    ],
    ids=["parts", "disk", "column", "number", "text"],
)
def test_a_fault_of_the_server_is_an_outage_that_says_what_to_do(writer, sql, change, said):
    writer.save(parsed(published("a")))
    sql(f"ALTER TABLE {{}} {change}")
    with pytest.raises(NeedsPersonError, match=said):
        save_all_but_refused(writer, parsed(published("b")))


def test_a_wrong_login_or_a_missing_grant_says_what_to_do(store, writer, clickhouse, own):
    def at(old, new):
        return type(store)(store.url.replace(old, new))

    with pytest.raises(NeedsPersonError, match="correct the user and password") as raised:
        at(clickhouse.PASSWORD, "hunter2").open_writer()
    assert "hunter2" not in str(raised.value) and "\n" not in str(raised.value)
    with pytest.raises(NeedsPersonError, match="create that database"):
        at("/db", "/no").open_writer()
    with pytest.raises(NeedsPersonError, match=r"grant INSERT.*; grant that"):
        save_all_but_refused(own(at("logmq:", "looker:").open_writer()), parsed(published("a")))
    saver = own(at("logmq:", "saver:").open_writer())
    saver.check()
    saver.save(parsed(published("a")))
    assert own(at("logmq:", "looker:").open_reader(60)).count(Query()) == 1
    with pytest.raises(NeedsPersonError, match=r"ALTER DELETE.*; grant that"):
        saver.delete_before(2**60, 1)


def test_the_server_itself_ends_a_query_that_is_late(store, writer, sql, own):
    writer.save(parsed(*(published(n) for n in range(2))))
    sql("ALTER TABLE {} DROP COLUMN topic, ADD COLUMN topic String ALIAS toString(sleep(2.9))")
    with pytest.raises(TooSlowError):
        own(store.open_reader(1)).tally(Query(), "topic")


def test_retention_rests_between_steps_and_frees_the_space(store, writer, sql, own):
    writer.save(batch := parsed(*(published(n, ms=n) for n in range(100))))
    stored = "SELECT count() FROM {} SETTINGS apply_deleted_mask = 0"
    assert writer.delete_before(batch[10].time_us, 1) == 10 and sql(stored) == [(100,)]
    assert writer.delete_before(batch[60].time_us, 1) == 0
    assert own(store.open_writer()).delete_before(batch[60].time_us, 1) == 50
    assert sql(stored) == [(40,)]


def test_erasure_also_takes_the_rows_that_retention_has_only_masked(table, writer, sql):
    tenants = ["leaver", "stayer", "stayer", "stayer"]
    writer.save(batch := parsed(*(published(n, tenant=t, ms=n) for n, t in enumerate(tenants))))
    assert writer.delete_before(batch[1].time_us, 1) == 1
    assert list(writer.delete_tenant("leaver")) == []
    for name in [table] + (["events"] if table == "attempts" else []):
        stored = sql(f"SELECT tenant_id FROM {name} SETTINGS apply_deleted_mask = 0")
        assert stored == [("stayer",)] * 3


def test_what_was_saved_outlasts_a_crash_even_in_a_relative_data_folder(own):
    server = own(ClickHouseServer(has_relative_path=True))
    store = store_at(server.new_database())
    own(store.open_writer()).save(parsed(published("a")))
    server.crash()
    server.start()
    assert names(own(store.open_reader()).search(Query())) == ["a"]


def test_each_part_is_synced(clickhouse, own):
    url = clickhouse.new_database()
    own(store_at(url).open_writer())
    ((created,),) = clickhouse.run("SHOW CREATE TABLE logmq_entries", url)
    assert "fsync_after_insert = 1" in created and "fsync_part_directory = 1" in created


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("clickhouse://host/db", ("host", 9000, "db", "default", "", False)),
        ("clickhouses://me:p%40[w@[::1]/a%2Fb", ("::1", 9440, "a/b", "me", "p@[w", True)),
    ],
)
def test_a_url_is_read(url, expected):
    check_url(url, "store")
    assert address_of(url)[:-1] == expected


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("clickhouse://me:hush@host:9000", "host:9000/database"),
        ("clickhouse://me:hush@host:9000/db?secure=true", "host:9000/database"),
        ("clickhouse://me:hu/sh@host/db", "percent-encode"),
        ("clickhouse://me:hush@host:99999/db", "bad host or port"),
        ("clickhouse://me:hush@host:8123/db", "name the native one"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(url, said):
    with pytest.raises(SettingsError, match=said) as raised:
        check_url(url, "store")
    assert "hu" not in str(raised.value)
