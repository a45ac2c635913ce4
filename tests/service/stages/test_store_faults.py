import contextlib
import signal
import sqlite3
from functools import partial

import pytest

from tests.support.entries import names, successes
from tests.support.service import http
from tests.support.waiting import eventually

NO_SECOND_TRY = {"max_deliveries": 1, "visibility_timeout": 3600}


def test_a_locked_store_is_waited_out_and_then_refuses_one_entry(redis, new_sink, new_service):
    sink = new_sink()
    # The batches that wait share a commit.
    service = new_service(http(sink), broker=NO_SECOND_TRY, batch={"size": 5}).start()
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
    eventually(lambda: service.report().total("entries_saved") == 19)


def test_a_store_that_cannot_grow_is_waited_out(redis, new_service):
    service = new_service(broker=NO_SECOND_TRY).start()
    service.limit_file_size("batcher", 200_000)
    redis.publish(successes(2000))
    eventually(lambda: service.report().outages.get("store"))
    service.limit_file_size("batcher", None)
    redis.await_empty()
    assert (service.saved(), redis.dead_reasons()) == (2000, [])


@pytest.mark.parametrize("kind", ["postgres", "clickhouse"])
def test_a_crashed_or_silent_server_is_waited_out(request, kind, redis, new_service):
    server = request.getfixturevalue(kind)
    no_second_try = {"max_deliveries": 1, "visibility_timeout": 3600}
    service = new_service(store={"url": server.new_database()}, broker=no_second_try).start()
    freeze = partial(server.signal_all, signal.SIGSTOP)
    thaw = partial(server.signal_all, signal.SIGCONT)
    for breaks, repairs, count in ((server.crash, server.start, 100), (freeze, thaw, 200)):
        breaks()
        try:
            redis.publish(successes(100, start=count))
            eventually(lambda: service.report().outages.get("store"))
            assert redis.length() == 100
        finally:
            repairs()
        redis.await_empty()
        assert service.saved() == count
        eventually(lambda: not service.report().outages)
    service.stop()
    log = service.log_file.read_text()
    assert server.PASSWORD not in log and "Traceback" not in log and not redis.dead_reasons()


def test_a_wrong_password_is_one_line_with_no_secret(postgres, new_service):
    url = postgres.url().replace(postgres.PASSWORD, "hunter2")
    said = new_service(store={"url": url}).command("run", code=69)
    assert "password authentication failed" in said
    assert "hunter2" not in said and said.count("\n") == 1


def test_a_store_that_refuses_every_row_is_an_outage_with_a_remedy(redis, new_service, own):
    service = new_service().start()
    db = own(sqlite3.connect(service.folder / "state/logs.sqlite", isolation_level=None))
    db.execute("CREATE TRIGGER no BEFORE INSERT ON entries BEGIN SELECT RAISE(ABORT, 'no'); END")
    redis.publish(successes(500))
    assert eventually(lambda: service.logged("outage_began"))[0]["needs_person"]
    said = service.json("status")[0]["bottleneck"]
    assert "refuses every row: no; undo" in said and "waits" not in said
    db.execute("DROP TRIGGER no")
    redis.await_empty()
    assert (service.saved(), redis.dead_reasons()) == (500, [])


def test_a_damaged_store_says_what_to_do_and_that_repairs_it(redis, new_service):
    service = new_service()
    redis.publish(successes(2000))
    service.command("run", "--drain")
    path = service.folder / "state/logs.sqlite"
    whole = path.read_bytes()
    path.write_bytes(whole[: 4096 * 20].ljust(len(whole), b"\0"))
    service.start()
    redis.publish(successes(5, start=2000))
    eventually(lambda: "move it away" in service.json("status")[0]["bottleneck"])
    path.rename(path.with_name("damaged"))
    redis.await_empty()
    assert service.saved() == 5


def test_a_removed_store_is_logged_and_made_anew(redis, new_service):
    service = new_service().start()
    redis.publish(successes(5))
    redis.await_empty()
    for file in (service.folder / "state").glob("logs.sqlite*"):
        file.unlink()
    redis.publish(successes(50, start=5))
    redis.await_empty()
    assert service.saved() == 50 and len(service.logged("store_at_risk")) == 1
    eventually(lambda: "was removed" in str(service.json("status")[0]["warnings"]))
