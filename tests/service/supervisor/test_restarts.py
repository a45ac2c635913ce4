import itertools
import os
import shutil
import signal

import pytest

from tests.support.entries import make, names, ndjson, successes
from tests.support.service import Service, http, is_running
from tests.support.sink import HANG
from tests.support.waiting import eventually, spare_port

NO_SECOND_TRY = {"max_deliveries": 1, "visibility_timeout": 3600}


@pytest.fixture
def busy(redis, new_sink, new_service):
    """A service that holds 200 entries, with 200 more unread. `finish` lets them all through."""
    sink = new_sink(HANG)
    settings = http(sink, when_full="block", timeout=600)
    service = new_service(settings, flow={"window": 200}, broker=NO_SECOND_TRY)
    redis.publish(successes(400))
    service.start()
    eventually(lambda: len(sink.posts) == 200)
    sink.answer = 200

    def finish():
        redis.await_empty()
        assert set(sink.attempts()) == names(400) and service.saved() == 400
        assert len({post.body for post in sink.posts}) == 400 and not redis.dead_reasons()
        eventually(lambda: service.report().window.held == 0)

    return service, finish


@pytest.mark.parametrize("role", ["batcher", "shard", "delivery", "collector"])
def test_a_killed_stage_is_replaced(busy, role):
    service, finish = busy
    os.kill(service.pids(role)[0], signal.SIGKILL)
    finish()
    assert [line["child"] for line in service.logged("child_died")] == [role]


def test_a_hung_stage_is_replaced(busy):
    service, finish = busy
    os.kill(service.pids("shard")[0], signal.SIGSTOP)
    finish()
    assert "silent" in service.logged("child_died")[0]["cause"]


def test_a_restart_after_a_kill_resumes_its_own_entries(busy):
    service, finish = busy
    service.close()
    service.start()
    finish()


def test_nothing_outlives_the_supervisor_and_its_folder_takes_one_node(own, tmp_path):
    service = own(Service(tmp_path / ("long-" * 30))).start()
    assert "already running" in service.command("run", code=1)
    pids = [process.pid for process in service.processes()]
    assert len(pids) == 6
    service.process.kill()
    eventually(lambda: not any(map(is_running, pids)))
    service.start().stop()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_private_redis_is_replaced_with_its_data(new_sink, new_service, number):
    sink = new_sink(503)
    service = new_service(http(sink), redis={}, broker={"max_deliveries": 999}).start()
    service.command("publish", "-", stdin=ndjson(successes(5)))
    os.kill(service.pids("redis")[0], number)
    eventually(lambda: "redis" in [line["child"] for line in service.logged("child_died")])
    sink.answer = 200
    eventually(lambda: set(sink.attempts()) == names(5))


def test_a_failure_at_boot_exits_with_its_cause(new_sink, new_service):
    nowhere = new_service(redis={"url": f"redis://:hunter2@127.0.0.1:{spare_port()}"})
    said = nowhere.command("run", code=69)
    assert "refused" in said and "hunter2" not in said
    taken = new_service(intake={"http": new_sink().url.split("/")[2]})
    assert "intake.http: cannot listen" in taken.command("run", code=1)


CRASH = """
import os, {module} as target
original = target.{name}
def poisoned(*args):
    if "poison" in repr(args):
        {how}
    return original(*args)
target.{name} = poisoned
"""


BODY = ("pipeline.sinks.http.request", "Endpoint.body")


@pytest.mark.parametrize(
    ("module", "name", "how", "client"),
    [
        ("pipeline.entry.parsing", "parse", "os.abort()", "auto"),
        (*BODY, "raise MemoryError", "auto"),
        (*BODY, "__import__('time').sleep(0.03); os.abort()", "requests"),
    ],
    ids=["batcher", "delivery", "thread"],
)
def test_an_entry_that_keeps_crashing_a_stage_goes_alone(
    redis, new_sink, new_service, module, name, how, client
):
    sink = new_sink()
    service = new_service(http(sink, client=client), broker=NO_SECOND_TRY)
    service.start(patch=CRASH.format(module=module, name=name, how=how))
    redis.publish([*successes(300), make("x", data="poison"), *successes(300, start=300)])
    numbers = itertools.count(600)

    def is_blamed():  # That happens only while others get through.
        redis.publish(successes(1, start=next(numbers)))
        return service.logged("dead_lettered")

    eventually(is_blamed, timeout=120, pause=0.5)
    redis.await_empty()
    assert set(sink.attempts()) == names(next(numbers))
    assert [
        (row["attempt_id"], "crashed" in row["reason"]) for row in service.json("dlq", "list")
    ] == [("x", True)]
    if "MemoryError" in how:
        assert "MemoryError" in service.logged("crashed")[0]["exception"]


DIES_ON_ANYTHING = """
import os, pipeline.sinks.http.request as target
original = target.Endpoint.body
target.Endpoint.body = lambda *args: os.abort() if os.path.exists({flag!r}) else original(*args)
"""


def test_a_stage_that_dies_on_anything_is_an_outage(redis, new_sink, new_service, tmp_path):
    sink = new_sink()
    flag = tmp_path / "broken"
    flag.touch()
    service = new_service(http(sink), broker=NO_SECOND_TRY)
    service.start(patch=DIES_ON_ANYTHING.format(flag=str(flag)))
    redis.publish(successes(20))
    eventually(lambda: len(service.logged("child_died")) >= 8)
    assert "crashed" in service.json("status")[0]["bottleneck"]
    flag.unlink()
    redis.await_empty()
    assert set(sink.attempts()) == names(20) and not redis.dead_reasons()


def test_the_private_redis_starts_after_a_power_cut_in_any_locale(new_sink, new_service):
    sink = new_sink(503)
    service = new_service(http(sink), redis={}, broker={"max_deliveries": 999})
    service.env |= {"LANG": "xx_XX.UTF-8", "LC_ALL": "xx_XX.UTF-8"}
    service.start().command("publish", "-", stdin=ndjson(successes(5)))
    service.close()
    log = max(service.folder.glob("state/redis/appendonlydir/*.incr.aof"))
    log.write_bytes(log.read_bytes() + b"*1\r\n$5\r\nMULTI\r\n*3\r\n$3\r\nSE" + bytes(100_000))
    sink.answer = 200
    service.start()
    eventually(lambda: set(sink.attempts()) == names(5))
    assert service.logged("redis_log_mended")[0]["bytes"] == 100_000


@pytest.mark.parametrize("removed", ["state", "state/redis", "state/run"])
def test_a_removed_folder_is_made_again_with_what_was_unfinished(new_sink, new_service, removed):
    waiting = new_sink(503)
    buffered = new_sink(503)
    sinks = http(waiting), http(buffered, "buffered", buffer="disk")
    service = new_service(*sinks, redis={}, broker={"max_deliveries": 999}).start()
    service.command("publish", "-", stdin=ndjson(successes(30)))
    service.command("destinations", "disable", "acme", "off")
    eventually(lambda: service.report().sinks[1].buffered == 30)
    node = service.report().node
    gone = (service.folder / removed).rename(service.folder / "gone")
    shutil.rmtree(gone.resolve())
    eventually(lambda: len(service.logged("ready")) == 2)
    assert len(service.logged("state_dir_removed")) == 1 and service.report().node == node

    service.close()
    waiting.answer = 200
    buffered.answer = 200
    service.start()
    eventually(lambda: set(waiting.attempts()) == set(buffered.attempts()) == names(30))
    assert service.json("destinations", "list")[0]["destination_id"] == "off"
