"""Reloading, systemd, metrics and retention."""

import os
import signal
import socket
import subprocess

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.support.entries import make, names, successes
from tests.support.programs import need
from tests.support.service import http
from tests.support.sink import Answer
from tests.support.waiting import eventually, spare_port


def get(port, path):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(f"http://127.0.0.1:{port}{path}", timeout=30)


def test_reloads_under_load_keep_order_and_repeat_nothing(redis, new_sink, new_service):
    first, second = new_sink(Answer(200, after=0.05)), new_sink(Answer(200, after=0.05))
    service = new_service(http(first, concurrency=40), flow={"window": 120}, batch={"size": 10})
    redis.publish(
        make(n, to=f"d{n % 20}") for n in range(2000)
    )  # All at one time: arrival decides.
    service.start()
    eventually(lambda: first.taken)
    service.reload(procs={"shards": 3, "delivery": 2})
    assert (len(service.pids("shard")), len(service.pids("delivery"))) == (3, 2)
    service.reload(procs={"shards": 2}, sinks=[http(second, concurrency=40)])
    redis.await_empty()
    assert sorted(first.attempts() + second.attempts()) == sorted(names(2000)) and second.taken
    alerted = sorted(map(int, first.attempts("alert.") + second.attempts("alert.")))
    assert alerted == [(streak - 1) * 20 + d for streak in (50, 70, 90, 100) for d in range(20)]


def test_a_reload_takes_new_rules_keeps_old_for_bad_and_names_what_needs_a_restart(
    redis, new_service
):
    service = new_service().start()
    service.reload(alerts={"consecutive_failures": 1}, broker={"stream": "other"})
    assert service.logged("restart_needed")[0]["settings"] == ["broker.stream"]
    service.set(alerts={"consecutive_failures": -1})
    service.process.send_signal(signal.SIGHUP)
    refusal = eventually(lambda: service.logged("reload_refused"))[0]
    assert "alerts.consecutive_failures" in refusal["error"]
    redis.publish([make(1)])
    assert eventually(lambda: service.logged("alert"))[0]["attempt_id"] == "1"


def test_systemd_is_told_and_its_watchdog_starves_while_a_stage_hangs(new_service, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{tmp_path}")
        systemd.settimeout(60)
        service = new_service()
        service.env |= {"NOTIFY_SOCKET": f"@{tmp_path}", "WATCHDOG_USEC": "1000000"}

        def hear(message):
            while systemd.recv(999) != message:
                pass

        service.start()
        hear(b"READY=1")
        service.reload()
        hear(b"RELOADING=1")
        hear(b"READY=1")
        hear(b"WATCHDOG=1")
        os.kill(service.pids("collector")[0], signal.SIGSTOP)
        systemd.settimeout(3)
        with pytest.raises(TimeoutError):
            while not service.logged("child_died"):
                systemd.recv(999)
        systemd.settimeout(60)
        hear(b"WATCHDOG=1")
        service.stop()
        hear(b"STOPPING=1")


def test_metrics_add_up_over_processes_and_restarts(redis, new_sink, new_service):
    port, name = spare_port(), 'o"p\\s'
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
    assert subprocess.run([need("promtool"), "check", "metrics"], input=text).returncode == 0
    assert b"acme" not in text and get(port, "/healthz").status_code == 200
    assert get(port, "/").status_code == 404
    redis.kill()
    eventually(lambda: get(port, "/healthz").text == "redis is unavailable\n")
    assert get(port, "/healthz").status_code == 503


def test_retention_deletes_only_what_is_old(redis, new_service):
    service = new_service(store={"retention_days": 1.5}).start()
    redis.publish([*(make(n, ms=-86_400_000) for n in range(3000)), make("recent")])
    eventually(lambda: service.report().total("entries_expired") == 3000)
    assert [row["attempt"]["id"] for row in service.json("logs")] == ["recent"]
