import psycopg

from tests.support.entries import make, successes
from tests.support.waiting import eventually


def test_retention_deletes_only_what_is_old(redis, new_service):
    service = new_service(store={"retention_days": 1.5}).start()
    redis.publish([*(make(n, ms=-86_400_000) for n in range(3000)), make("recent")])
    eventually(lambda: service.report().total("entries_expired") == 3000)
    assert [row["attempt"]["id"] for row in service.json("logs")] == ["recent"]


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
