"""What every store answers alike, Outpost's tables included."""

import time
from collections import Counter
from random import Random

import pytest

from pipeline.entry.parsing import parse
from pipeline.outpost.tables.postgres.store import OutpostPostgres
from pipeline.outpost.tables.types import tables_at
from pipeline.questions.answers import open_store
from pipeline.questions.charts import RANGES, count_periods
from pipeline.questions.parameters import codes
from pipeline.store.copy import copy_rows
from pipeline.store.interface import ForeignPositionError, Query, TooSlowError
from pipeline.store.text_search import TextSearch
from pipeline.store.types import store_at
from tests.support.entries import YESTERDAY, make, to_bytes
from tests.support.outpost import make_tables, published, run_sql

OWN = ["sqlite", "postgres", "clickhouse"]
START_US = int(YESTERDAY.timestamp()) * 10**6
HOUR_US = 3600 * 10**6
CODES = ["200", "500", "503", "5%", "timeout", ""]
TOPICS = ["a_b", "a.b", "東京*"]


@pytest.fixture
def new_store(request, tmp_path):
    def new(kind, name="logs"):
        if kind == "sqlite":
            return store_at(f"sqlite:///{tmp_path}/{name}.db")
        server = request.getfixturevalue(kind.removeprefix("outpost-"))
        if kind == "outpost-postgres":
            return tables_at(make_tables(server), "", "")
        if kind == "outpost-clickhouse":
            return tables_at(server.new_outpost_database("blue_"), "", "blue")
        return store_at(server.new_database())

    return new


@pytest.fixture(params=[*OWN, "outpost-postgres", "outpost-clickhouse"])
def store(request, new_store):
    return new_store(request.param)


@pytest.fixture
def writer(store, own):
    return own(store.open_writer())


@pytest.fixture
def reader(store, writer, own):
    return own(store.open_reader())


def save(writer, entries):
    parsed = [parse(to_bytes(entry), f"1-{n}", 10**13) for n, entry in enumerate(entries)]
    for start in range(0, len(parsed), 1000):
        writer.save(parsed[start : start + 1000])


def traffic(count, start=0):
    """Out of order, and with many of each time."""
    random = Random(start)
    entries = []
    for n in range(start, start + count):
        entry = published(
            f"{n:05}", random.choice(["success", "failed"]), to=f"d{n % 3}", tenant=f"t{n % 4}",
            ms=random.randrange(40) * 400_000, code=random.choice(CODES),
        )  # fmt: skip
        entry["event"]["topic"] = random.choice(TOPICS)
        entries.append(entry)
    return entries


def names(rows):
    return [row.attempt_id for row in rows]


def test_a_text_is_found_in_the_data_alone_however_it_is_escaped(store, writer):
    texts = [
        "A-17",
        "a-17",
        "A_17%",
        'say "hi"',
        "Müller & <Söhne>",
        "東京😀",
        "a/b\\c",
        "\ud83d x",
    ]
    entries = [published(n, "success", data={"order": text}, ms=n) for n, text in enumerate(texts)]
    as_go = to_bytes(published("go", data={"order": "Tom & Jerry"})).replace(b"&", rb"\u0026")
    save(writer, [*entries, as_go])

    def found(text):
        return names(TextSearch(store, text, 60).search(Query()))

    assert [found(text) for text in texts[:-1]] == [[str(n)] for n in range(len(texts) - 1)]
    assert (found("Tom & J"), found("ü"), found(" x"), found("acme")) == (["go"], ["4"], ["7"], [])
    assert (
        len(found('"order"'))
        == 9
        == sum(t.attempts for t in TextSearch(store, "order", 60).tally(Query(), "day"))
    )


def test_a_search_for_a_text_is_cut_short_but_not_by_a_slow_reader(store, writer):
    save(writer, [published(n, data={"order": n}, ms=n) for n in range(300)])
    with (
        pytest.raises(TooSlowError, match="narrow it with --tenant"),
        open_store(store, {"contains": "order"}, 1e-9) as search,
    ):
        search.count(Query())
    rows = TextSearch(store, "order", 3).search(Query())
    first = next(rows)
    time.sleep(3.1)
    assert names([first, *rows]) == [str(n) for n in range(299, -1, -1)]


def test_outlines_come_oldest_first_with_what_the_rules_need(writer, reader):
    entries = traffic(3500)
    for entry in entries[::7]:
        entry["attempt"]["attempt_number"] = 12
        entry["event"]["eligible_for_retry"] = False
    save(writer, entries)
    query = Query(since_us=START_US + 400 * 10**6, until_us=START_US + 4 * HOUR_US)
    outlines = list(reader.outlines(query.since_us, query.until_us))
    assert names(outlines) == names(reader.search(query))[::-1] and len(outlines) > 3000
    for outline in outlines:
        entry = parse(to_bytes(entries[int(outline.attempt_id)]), "", 10**13)
        fields = ["tenant_id", "destination_id", "event_id", "failed", "order_ns"]
        fields += ["attempt_number", "eligible_for_retry"] if entry.failed else []
        assert [getattr(outline, f) for f in fields] == [getattr(entry, f) for f in fields]


def test_a_charts_counts_and_a_failures_time_agree_with_a_plain_scan(store, writer, reader):
    save(writer, traffic(600))
    rows = list(reader.search(Query()))
    starts = RANGES["6h"].starts(START_US + 3 * HOUR_US)
    for query in (Query(), Query(tenant_id="t1", destination_id="d2")):
        own = [
            r for r in rows if query == Query() or (r.tenant_id, r.destination_id) == ("t1", "d2")
        ]
        periods = {
            us: [r.failed for r in own if 0 <= r.time_us - us < starts.step] for us in starts
        }
        counts = count_periods(reader, query, starts, is_columnar=store.is_columnar)
        assert counts == {us: (len(each), sum(each)) for us, each in periods.items()}
    times = [row.time_us for row in rows if row.failed]
    ranks = (0, 100, len(times) - 1, len(times))
    assert [reader.time_of_failure(n) for n in ranks] == [times[0], times[100], times[-1], None]


def test_codes_topics_and_tallies_agree_with_a_plain_scan(writer, reader):
    save(writer, entries := traffic(5000))
    rows = {row.attempt_id: row for row in reader.search(Query())}
    keys = {
        "tenant": lambda a, e, row: (a["tenant_id"],),
        "destination": lambda a, e, row: (a["tenant_id"], a["destination_id"]),
        "code": lambda a, e, row: (a["code"],),
        "topic": lambda a, e, row: (e["topic"],),
        "hour": lambda a, e, row: (row.time_us // HOUR_US * HOUR_US,),
        "day": lambda a, e, row: (row.time_us // (24 * HOUR_US) * 24 * HOUR_US,),
    }
    since = START_US + 2 * HOUR_US
    for query, test in [
        (Query(), lambda a, e, row: True),
        (Query(codes=codes("5xx")), lambda a, e, row: a["code"] in ("500", "503")),
        (
            Query(codes=codes("5%"), tenant_id="t1"),
            lambda a, e, row: (a["code"], row.tenant_id) == ("5%", "t1"),
        ),
        (Query(topic="a_b", failed=True), lambda a, e, row: e["topic"] == "a_b" and row.failed),
        (
            Query(topic="東京*", since_us=since),
            lambda a, e, row: e["topic"] == "東京*" and row.time_us >= since,
        ),
    ]:
        facts = [(e["attempt"], e["event"], rows[e["attempt"]["id"]]) for e in entries]
        matches = [fact for fact in facts if test(*fact)]
        ids = {row.attempt_id for _, _, row in matches}
        assert names(reader.search(query)) == [name for name in rows if name in ids]
        assert reader.count(query) == len(ids) > 100
        for by, key in keys.items():
            attempts = Counter(key(*fact) for fact in matches)
            failed = Counter(key(*fact) for fact in matches if fact[2].failed)
            assert sorted(reader.tally(query, by)) == sorted(
                (k, n, failed[k]) for k, n in attempts.items()
            )
    assert reader.tally(Query(since_us=START_US * 2), "code") == []


@pytest.mark.parametrize("kind", OWN)
def test_odd_json_breaks_no_question(kind, new_store, own):
    store = new_store(kind)
    writer = own(store.open_writer())
    odd = [rb'"\u0000"', rb'"\ud83d"', b"503", rb'"\u0035\u0030\u0033"', b"null", b"[1E400]"]
    bodies = [
        to_bytes(make(n, code="@", reply="\0", time="1969-12-31T23:30:00Z")) for n in range(6)
    ]
    save(writer, [body.replace(b'"@"', code) for body, code in zip(bodies, odd, strict=True)])
    reader = own(store.open_reader())
    counts = {tally.key[0]: tally.attempts for tally in reader.tally(Query(), "code")}
    assert counts == {"\ufffd": 2, "503": 2, "": 1, "[1E400]": 1}
    assert reader.tally(Query(topic=""), "hour") == [((-HOUR_US,), 6, 6)]


@pytest.mark.parametrize(
    "query",
    [
        Query(),
        Query(tenant_id="t1"),
        Query(topic="a.b", since_us=START_US + HOUR_US, until_us=START_US + 3 * HOUR_US),
    ],
)
def test_pages_skip_and_repeat_nothing_while_rows_come(writer, reader, query):
    save(writer, traffic(5000))
    expected = names(reader.search(query))
    seen = []
    position = None
    while page := list(reader.search(query, 97, position)):
        seen = seen + names(page)
        position = page[-1].position
        save(writer, traffic(8, start=10_000 + len(seen)))
    assert len(seen) == len({*seen}) and [name for name in seen if name < "1"] == expected


def test_a_position_outside_the_times_asked_for_widens_nothing(writer, reader):
    save(writer, (published(n, ms=n // 2) for n in range(8)))
    newest, *_, oldest = reader.search(Query())
    query = Query(since_us=START_US + 1000, until_us=START_US + 2000)
    assert names(reader.search(query, before=newest.position)) == ["3", "2"]
    assert names(reader.search(query, before=(oldest.time_us, newest.id))) == []
    with pytest.raises(ForeignPositionError):
        list(reader.search(query, before=(0, 1 if isinstance(newest.id, str) else "a")))


def test_a_reader_gives_up_after_its_seconds(store, writer, own):
    save(writer, traffic(10))
    assert own(store.open_reader(60)).count(Query()) == 10
    late = own(store.open_reader(0.001))
    time.sleep(0.01)
    with pytest.raises(TooSlowError):
        late.tally(Query(), "code")


def test_postgresql_itself_ends_a_statement_that_is_late(new_store, own):
    store = new_store("postgres")
    own(store.open_writer())
    slow = "CREATE VIEW logmq_entries AS SELECT e.* FROM pg_sleep(600) LEFT JOIN e ON true"
    run_sql(store.url, f"ALTER TABLE logmq_entries RENAME TO e; {slow}")
    with pytest.raises(TooSlowError):
        own(store.open_reader(1)).count(Query())
    assert not run_sql(
        store.url,
        "SELECT 1 FROM pg_stat_activity WHERE (wait_event, datname) = ('PgSleep', current_catalog)",
    )


def test_erasing_takes_one_tenant_in_steps_and_its_ids_are_free_again(store, writer, reader):
    save(writer, entries := traffic(5000))
    steps = list(writer.delete_tenant("t1"))
    own = {e["attempt"]["id"] for e in entries if e["attempt"]["tenant_id"] == "t1"}
    assert {row.attempt_id for step in steps for row in step} == own and len(steps) >= 3
    assert list(writer.delete_tenant("t%")) == [] and reader.count(Query()) == 3750
    if isinstance(store, OutpostPostgres):
        events = run_sql(store.url, "SELECT tenant_id FROM events")
        assert Counter(row["tenant_id"] for row in events) == {"t0": 1250, "t2": 1250, "t3": 1250}
    save(writer, entries)
    assert reader.count(Query()) == 5000


def test_a_scrubbed_file_has_no_trace_of_the_erased(new_store, own, tmp_path):
    writer = own(new_store("sqlite").open_writer())
    save(
        writer,
        (
            make(n, tenant="leaver" if n % 3 else "t", data="leaver" * (n % 3 * n % 900))
            for n in range(3000)
        ),
    )
    assert sum(map(len, writer.delete_tenant("leaver"))) == 2000
    assert writer.scrub(at_any_size=False) is None
    assert not any(b"leaver" in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize("kind", OWN)
def test_a_copy_that_was_cut_short_carries_on(writer, reader, kind, new_store, own):
    store = new_store(kind, "copy")
    target = own(store.open_target())
    save(writer, traffic(2500))
    first = next(step for step in copy_rows(reader, target) if step.copied)
    steps = list(copy_rows(reader, target))
    assert first.copied == sum(step.present for step in steps) == 1000
    assert sum(step.copied for step in steps) == 1500

    def whole(source):
        return [
            (r.time_us, r.tenant_id, r.event_id, bool(r.failed), r.event, r.attempt)
            for r in source.search(Query())
        ]

    assert whole(own(store.open_reader())) == whole(reader)
