import json
import signal

import psutil
import pytest

from tests.support.entries import names, successes
from tests.support.service import http
from tests.support.sink import HANG, Answer
from tests.support.waiting import eventually


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_whole_group_drains_and_nothing_repeats(new_sink, new_service, number):
    sink = new_sink(Answer(200, after=0.1))
    service = new_service(http(sink, concurrency=50), redis={}, flow={"window": 200}).start()
    service.command("publish", "-", stdin=json.dumps(successes(1000)).encode())
    eventually(lambda: sink.taken)
    processes = service.processes()
    service.signal_all(number)
    assert service.process.wait() == 0 and not any(map(psutil.Process.is_running, processes))
    service.command("run", "--drain")
    assert sorted(sink.attempts()) == sorted(names(1000)) and len(sink.posts) == 1000


def test_a_stop_that_runs_out_of_time_still_records_the_other_sinks(redis, new_sink, new_service):
    fine = new_sink()
    hanging = new_sink(HANG)
    sinks = http(fine), http(hanging, "hanging", timeout=600)
    service = new_service(*sinks, shutdown_timeout=1, broker={"max_deliveries": 1}).start()
    redis.publish(successes(50))
    eventually(lambda: len(fine.taken) == len(hanging.posts) == 50)
    service.stop()
    hanging.answer = 200
    service.start()
    redis.await_empty()
    assert (len(fine.posts), len(hanging.taken), redis.dead_reasons()) == (50, 50, [])
