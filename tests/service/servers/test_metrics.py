import socket
import subprocess

import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.support.entries import successes
from tests.support.programs import need
from tests.support.service import http
from tests.support.waiting import eventually, spare_port


def get(port, path, method="GET"):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, f"http://127.0.0.1:{port}{path}", timeout=30)


def test_metrics_add_up_over_processes_and_restarts(redis, new_sink, new_service):
    port = spare_port()
    name = 'o"p\\s'
    service = new_service(
        http(new_sink(), name), metrics={"listen": f"127.0.0.1:{port}"}, procs={"delivery": 3}
    ).start()

    def accepted():
        families = text_string_to_metric_families(get(port, "/metrics").text)
        (sample,) = next(f for f in families if f.name == "logmq_sink_accepted").samples
        return sample.labels, sample.value

    for total in (100, 200):
        redis.publish(successes(100, start=total))
        eventually(lambda total=total: accepted() == ({"sink": name}, total))
        service.reload()
    text = get(port, "/metrics").content
    assert b"acme" not in text and get(port, "/healthz").status_code == 200
    assert (get(port, "/").status_code, get(port, "/healthz", "HEAD").status_code) == (404, 200)
    redis.kill()
    eventually(lambda: get(port, "/healthz").text == "redis is unavailable\n")
    assert get(port, "/healthz", "HEAD").status_code == 503


def test_promtool_accepts_the_page_and_netcat_gets_an_answer(new_sink, new_service):
    port = spare_port()
    new_service(http(new_sink()), metrics={"listen": f"127.0.0.1:{port}"}).start()
    with socket.create_connection(("127.0.0.1", port)) as probe, probe.makefile("rb") as reply:
        probe.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        probe.shutdown(socket.SHUT_WR)
        assert reply.read().endswith(b"\r\n\r\nok\n")
    page = get(port, "/metrics").content
    assert subprocess.run([need("promtool"), "check", "metrics"], input=page).returncode == 0
