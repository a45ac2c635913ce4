import contextlib
import signal
import sqlite3

from tests.support.entries import names, successes
from tests.support.service import http
from tests.support.waiting import eventually

NO_SECOND_TRY = {"max_deliveries": 1, "visibility_timeout": 3600}


def test_a_locked_store_is_waited_out_and_then_refuses_one_entry(redis, new_sink, new_service):
    sink = new_sink()
    service = new_service(http(sink), broker=NO_SECOND_TRY).start()
    with contextlib.closing(sqlite3.connect(service.folder / "state/logs.sqlite")) as db:
        db.execute("BEGIN IMMEDIATE")
        redis.publish(successes(20))
        eventually(lambda: "locked" in service.report().outages.get("store", ""))
        assert not sink.posts and redis.length() == 20
        db.execute(
            "CREATE TRIGGER no BEFORE INSERT ON entries WHEN new.attempt_id = '19' "
            "BEGIN SELECT RAISE(ABORT, 'not this one'); END"
        )
        db.commit()
    redis.await_empty()
    assert set(sink.attempts()) == names(19)
    assert redis.dead_reasons() == ["the store refused the entry: not this one"]


def test_a_store_that_cannot_grow_is_waited_out(redis, new_service):
    service = new_service(broker=NO_SECOND_TRY).start()
    service.limit_file_size("batcher", 200_000)
    redis.publish(successes(2000))
    eventually(lambda: service.report().outages.get("store"))
    service.limit_file_size("batcher", None)
    redis.await_empty()
    assert (service.saved(), redis.dead_reasons()) == (2000, [])


def test_postgresql_crashing_or_silent_is_waited_out(redis, postgres, new_service):
    service = new_service(store={"url": postgres.new_database()}).start()
    for breaks, mends, count in (
        (postgres.crash, postgres.start, 100),
        (
            lambda: postgres.signal_all(signal.SIGSTOP),
            lambda: postgres.signal_all(signal.SIGCONT),
            200,
        ),
    ):
        breaks()
        try:
            redis.publish(successes(100, start=count))
            eventually(lambda: service.report().outages.get("store"))
            assert redis.length() == 100
        finally:
            mends()
        redis.await_empty()
        assert service.saved() == count
        eventually(lambda: not service.report().outages)
    assert postgres.PASSWORD not in service.log_file.read_text() and not redis.dead_reasons()


def test_a_wrong_password_is_one_line_with_no_secret(postgres, new_service):
    url = postgres.url().replace(postgres.PASSWORD, "hunter2")
    said = new_service(store={"url": url}).command("run", code=69)
    assert "password authentication failed" in said
    assert "hunter2" not in said and said.count("\n") == 1
