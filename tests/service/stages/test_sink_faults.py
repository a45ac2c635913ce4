"""What goes wrong with one sink, or with a source's grants, stays there."""

from pathlib import Path

from tests.support.certificates import Certificates
from tests.support.entries import names, successes
from tests.support.service import MANY_TRIES, http
from tests.support.sqs_gate import OUTPOSTS_POLICY, SqsGate
from tests.support.waiting import eventually

FAULTY_LIBRARIES = """
import os, pipeline.sinks.http.direct.connection as direct, pycurl, requests.adapters

def make_faulty(owner, name):
    original = getattr(owner, name)
    def faulty(*args, **options):
        if os.path.exists({flag!r}):
            raise RuntimeError("cannot use 'hunter2'")
        return original(*args, **options)
    setattr(owner, name, faulty)

make_faulty(direct.Connection, "reset_for_reuse")
make_faulty(pycurl, "CurlUrl")
make_faulty(requests.adapters.HTTPAdapter, "send")
"""


def test_an_error_of_a_sinks_library_is_a_failed_send(redis, new_sink, new_service, tmp_path):
    sinks = {client: new_sink() for client in ("direct", "curl", "requests")}
    flag = tmp_path / "f"
    file = {"name": "file", "type": "file", "path": str(tmp_path / "events")}
    tables = [http(sink, client, client=client) for client, sink in sinks.items()]
    flag.touch()
    service = new_service(*tables, file, broker=MANY_TRIES)
    service.start(patch=FAULTY_LIBRARIES.format(flag=str(flag)))
    redis.publish(successes(5))
    eventually(lambda: {line["sink"] for line in service.logged("send_failed")} == sinks.keys())
    eventually(lambda: [s.accepted for s in service.report().sinks] == [0, 0, 0, 5])
    assert all("RuntimeError: cannot use ***" in s.last_error for s in service.report().sinks[:3])
    flag.unlink()
    redis.await_empty()
    assert all(set(sink.attempts()) == names(5) for sink in sinks.values())
    assert not service.logged("child_died") and "hunter2" not in service.log_file.read_text()


def test_a_ca_file_that_is_gone_at_a_restart_stops_no_saving(
    redis, new_sink, new_service, tmp_path
):
    certificates = Certificates(tmp_path / "tls")
    sink = new_sink(tls=certificates.server())
    root = Path(certificates.root)
    service = new_service(http(sink, ca_file=str(root)), broker=MANY_TRIES).start()
    away = root.rename(tmp_path / "away")
    service.processes()[-1].kill()
    eventually(lambda: service.logged("child_died"))
    redis.publish(successes(5))
    assert "cannot open the sink" in eventually(lambda: service.logged("send_failed"))[0]["error"]
    away.rename(root)
    eventually(lambda: set(sink.attempts()) == names(5))
    assert len(service.logged("child_died")) == 1


def test_an_alarm_of_rabbitmqs_is_named_and_spends_no_try(rabbit, redis, new_service):
    queue = rabbit.new_queue()
    bus = {"name": "bus", "type": "rabbitmq", "url": rabbit.url, "routing_key": queue.name}
    service = new_service(bus, procs={"delivery": 2}, broker={"max_deliveries": 1}).start()
    with rabbit.alarm():
        redis.publish(successes(20))
        assert "low on disk" in eventually(lambda: service.logged("circuit_opened"))[0]["error"]
        eventually(lambda: "low on disk" in service.command("status"))
    redis.await_empty()
    assert len(queue.take()) == 20 and not redis.dead_reasons()


def test_outposts_iam_policy_is_enough_to_drain_and_to_reject(own, sqs, new_sink, new_service):
    queue = sqs.new_queue()
    gate = own(SqsGate(sqs, OUTPOSTS_POLICY))
    sink = new_sink()
    source = queue.source | {"endpoint": gate.endpoint, "dead_letter_queue": queue.dead.name}
    service = new_service(
        http(sink), source=source | {"max_waiting_bytes": 10_000}, broker=MANY_TRIES
    )
    queue.publish(successes(25))
    service.command("run", "--drain")
    assert set(sink.attempts()) == names(25) and not queue.waiting()
    sink.answer = 500
    service.start()
    queue.publish(successes(100, 25))
    eventually(lambda: service.saved() == 125 and not queue.waiting())
    assert queue.dead.waiting() and not service.json("status")[0]["outages"]
