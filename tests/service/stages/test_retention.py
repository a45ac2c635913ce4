import shutil
import sqlite3
from pathlib import Path

import psycopg

from tests.support.entries import make, successes
from tests.support.waiting import eventually


def test_retention_deletes_only_what_is_old(redis, new_service):
    service = new_service(store={"retention_days": 1.5}).start()
    redis.publish([*(make(n, ms=-86_400_000) for n in range(3000)), make("recent")])
    eventually(lambda: service.report().total("entries_expired") == 3000)
    assert [row["attempt"]["id"] for row in service.json("logs")] == ["recent"]


def test_a_released_file_shrinks_and_is_whole(redis, new_service):
    service = new_service()
    (state := service.folder / "state").mkdir()
    shutil.copy(Path(__file__).parents[2] / "released/614a3e9/logs.sqlite", state)
    # What stays is too large for a VACUUM.
    redis.publish(make(n, ms=-86_400_000 * (n < 300), data="x" * 100_000) for n in range(500))
    service.command("run", "--drain")
    service.set(store={"retention_days": 1.5})
    service.start()
    eventually(lambda: sum(file.stat().st_size for file in state.glob("logs*")) < 25_000_000)
    redis.publish([make(499), make("new")])
    redis.await_empty()
    assert service.json("logs", "--count", "--since", "36h", "--until", "23h") == [{"count": 201}]
    assert not service.report().warnings


def test_on_a_backlog_it_deletes_as_many_rows_as_are_saved(redis, new_service, own):
    service = new_service(batch={"size": 200}, flow={"window": 8000})
    redis.publish([make(f"old{n}", ms=-9 * 86_400_000) for n in range(8000)])
    service.command("run", "--drain")
    db = own(sqlite3.connect(service.folder / "state" / "logs.sqlite"))
    # Counting so often also makes the store the slowest stage.
    db.executescript(
        "CREATE TABLE old_rows (count); CREATE TRIGGER count_old AFTER INSERT ON entries "
        "WHEN new.id % 10 = 0 BEGIN INSERT INTO old_rows "
        "SELECT count(*) FROM entries WHERE attempt_id LIKE 'old%'; END"
    )
    # A step waits behind seven batches, and retention may need three steps to catch up.
    redis.publish(successes(8000 + 3 * 7 * 200))
    service.set(store={"retention_days": 5})
    service.command("run", "--drain")
    assert db.execute("SELECT min(count) FROM old_rows").fetchone() == (0,)


def test_a_delete_that_fails_or_hangs_stops_no_saving(redis, postgres, new_service, own):
    url = postgres.new_database()
    service = new_service(store={"url": url}).start()
    redis.publish([make("old", ms=-9 * 86_400_000)])
    redis.await_empty()
    db = own(psycopg.connect(url, autocommit=True))
    db.execute(
        "CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        "PERFORM pg_advisory_xact_lock(1); RAISE USING errcode = '57014'; END $$;"
        "CREATE TRIGGER no BEFORE DELETE ON logmq_entries EXECUTE FUNCTION no();"
        "SELECT pg_advisory_lock(1)"
    )
    service.reload(store={"url": url, "retention_days": 5})
    eventually(lambda: db.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
    redis.publish(successes(10))
    redis.await_empty()
    assert service.saved() == 11 and not service.logged("retention_failed")

    db.execute("SELECT pg_advisory_unlock(1)")
    eventually(lambda: "retention fails" in str(service.json("status")[0]["warnings"]))
    db.execute("DROP TRIGGER no ON logmq_entries")
    eventually(lambda: service.saved() == 10 and not service.report().warnings)
    assert not service.logged("outage_began")
