"""Outpost's rows, backed up and put back."""

import subprocess

import pytest

from pipeline.entry.parsing import parse
from pipeline.outpost.tables.postgres.store import OutpostPostgres
from pipeline.store.types import store_at
from tests.support.entries import make, to_bytes
from tests.support.manual import examples
from tests.support.outpost import make_tables, published, run_sql
from tests.support.programs import need
from tests.support.service import LOGMQ

# Outpost's older releases and its operators leave rows that its service would not write today.
ODDITIES = r"""
    DELETE FROM attempts WHERE id IN ('expired', 'expired-long-ago');
    DELETE FROM events WHERE id = 'e-no-event';
    UPDATE attempts SET code = NULL, response_data = NULL WHERE id = 'nulls';
    UPDATE attempts SET response_data = '{"b": 1.0, "a": "<"}', event_data = E'{\n}',
        event_metadata = 'null' WHERE id = 'spaced';
"""


def retry(name, first, **changes):
    entry = published(name, event=first["event"]["id"], attempt_number=2, ms=7000)
    return entry | {"event": first["event"] | {"matched_destination_ids": None} | changes}


@pytest.fixture
def theirs(postgres, own):
    names = "plain", "expired", "expired-long-ago", "no-event", "nulls", "spaced"
    plain, expired, long_ago, *_ = firsts = [published(name) for name in names]
    plain["event"] |= {"metadata": {"zz": "1", "abc": "\xe9"}, "data": {"text": "\ud83d\0"}}
    plain["event"]["matched_destination_ids"] = expired["event"]["matched_destination_ids"] = [
        "des",
        'a "b", {c}',
    ]
    entries = [
        *firsts,
        retry("outlives", expired),
        retry("other-time", long_ago, time="2026-01-01T00:00:00Z", data=[1]),
        retry("alone", published("never-saved")),
        published("same-event-id", event="e-plain", tenant="other"),
        {"event": {"id": "bare"}, "attempt": {"id": "bare", "event_id": "bare", "status": "?"}},
    ]
    entries[-1]["attempt"]["destination_id"] = ""
    url = make_tables(postgres)
    writer = own(OutpostPostgres(url).open_writer())
    for entry in entries:
        writer.save([parse(to_bytes(entry), lax=True)])
    run_sql(url, ODDITIES)
    return url


@pytest.fixture
def node(new_service):
    def new(url, *, outpost):
        service = new_service(redis={}, store={"url": url}, outpost={"enabled": outpost})
        service.env["RABBITMQ_SERVER_URL"] = "amqp://127.0.0.1:9/"
        return service

    return new


def contents(url):
    tables = "attempts", "events"
    return [run_sql(url, f"SELECT t::text FROM {name} t ORDER BY id") for name in tables]


@pytest.mark.parametrize(("kind", "outpost"), [("sqlite", False), ("sqlite", True), ("pg", True)])
def test_a_copy_is_put_back_exactly(theirs, node, postgres, tmp_path, kind, outpost):
    copy = f"sqlite:///{tmp_path}/copy" if kind == "sqlite" else postgres.new_database()
    before = contents(theirs)
    assert node(theirs, outpost=True).json("store", "copy", copy)[0]["copied"] == 9
    run_sql(theirs, "TRUNCATE attempts, events")
    backup = node(copy, outpost=outpost)
    assert "9 entries to Outpost's tables" in backup.command("store", "copy", theirs)
    assert contents(theirs) == before and len(before[1]) == 6
    assert backup.json("store", "copy", theirs) == [{"copied": 0, "present": 9, "refused": 0}]
    assert not run_sql(theirs, "SELECT 1 FROM pg_tables WHERE tablename LIKE 'logmq%'")


def test_one_outposts_rows_go_to_another_and_what_is_left_out_is_said(theirs, node, postgres):
    other = make_tables(postgres)
    service = node(theirs, outpost=True)
    before = contents(theirs)
    assert "the store itself" in service.command("store", "copy", theirs, code=2)
    run_sql(theirs, "INSERT INTO events VALUES (now(), 'lone', '', '', true, '1', '{}', '{}')")
    words = [*LOGMQ, "store", "copy", f"{other}?pool_max_conns=4"]
    done = subprocess.run(words, env=service.env, capture_output=True)
    assert b"left out 1 row of `events`" in done.stderr and contents(other) == before
    run_sql(other, "UPDATE schema_migrations SET version = 9")
    assert "migration 9" in service.command("store", "copy", other, code=69)


def test_entries_of_logmqs_own_keep_their_ids_and_times(node, postgres, tmp_path, own):
    url = f"sqlite:///{tmp_path}/logs"
    theirs = make_tables(postgres)
    entries = [make("timeless", time=None), make("bad", code=500)]
    own(store_at(url).open_writer()).save(
        [parse(to_bytes(entry), taken_ms=1000) for entry in entries]
    )
    assert "attempt.code" in node(url, outpost=False).command("store", "copy", theirs, code=1)
    (row,) = run_sql(theirs, "SELECT * FROM attempts")
    assert (row["tenant_id"], row["event_id"], row["time"].year) == ("acme", "e-timeless", 1970)


def test_the_manuals_dump_holds_its_rows(theirs, postgres, tmp_path):
    need("pg_dump")
    other = make_tables(postgres)
    script = next(block for block in examples("storage.md", "sh") if "pg_dump" in block)
    for line, url in zip(script.splitlines(), (theirs, other), strict=True):
        subprocess.run(["sh", "-ec", f"POSTGRES_URL={url}; {line}"], cwd=tmp_path, check=True)
    assert contents(other) == contents(theirs)
