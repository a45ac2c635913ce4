"""A node that saves to ClickHouse."""

import json
import subprocess
import time

import pytest

from tests.support.certificates import Certificates
from tests.support.entries import make, successes
from tests.support.programs import need
from tests.support.servers import spawn
from tests.support.service import LOGMQ
from tests.support.waiting import accepts, eventually, spare_port


@pytest.fixture
def url(clickhouse):
    return clickhouse.new_database()


def test_a_trickle_is_inserted_about_once_a_second(redis, clickhouse, url, new_service):
    service = new_service(store={"url": url}).start()
    clickhouse.run("SYSTEM STOP MERGES logmq_entries", url)
    began = time.monotonic()
    for entry in successes(60):
        redis.publish([entry])
        time.sleep(0.05)
    redis.await_empty()
    ((inserts,),) = clickhouse.run("SELECT uniqExact(_part) FROM logmq_entries", url)
    assert service.saved() == 60 and inserts <= time.monotonic() - began + 1


def test_a_delete_that_hangs_holds_up_neither_saving_nor_a_stop(
    redis, clickhouse, url, new_service
):
    service = new_service(store={"url": url, "retention_days": 7}).start()
    clickhouse.run("SYSTEM STOP MERGES logmq_entries", url)
    redis.publish([make("old", time="2020-01-01T00:00:00Z")])
    mutations = "SELECT 1 FROM system.mutations WHERE database = currentDatabase()"
    eventually(lambda: clickhouse.run(mutations, url))
    redis.publish(successes(10))
    redis.await_empty()
    service.stop()
    clickhouse.run("SYSTEM START MERGES logmq_entries", url)
    eventually(lambda: service.saved() == 10)


def test_an_erasure_that_may_not_delete_counts_no_row_as_erased(redis, url, new_service):
    service = new_service(store={"url": url})
    redis.publish(successes(3))
    service.command("run", "--drain")
    service.set(store={"url": url.replace("logmq:", "saver:")})
    words = [*LOGMQ, "tenants", "erase", "acme", "--yes", "--json"]
    done = subprocess.run(words, env=service.env, capture_output=True, timeout=90)
    assert done.returncode == 69 and json.loads(done.stdout)["rows"] == 0 and service.saved() == 3


@pytest.fixture
def authority(tmp_path):
    return Certificates(tmp_path / "tls")


@pytest.fixture
def secure(clickhouse, url, authority):
    """The URL of a TLS proxy, since this build of ClickHouse has no TLS."""
    port = spare_port()
    front = f"OPENSSL-LISTEN:{port},bind=127.0.0.1,reuseaddr,fork,verify=0,cert={authority.issue()}"
    command = [need("socat"), front, f"TCP:127.0.0.1:{clickhouse.port}"]
    with spawn(command, stderr=subprocess.DEVNULL) as proxy:
        eventually(lambda: accepts(port))
        yield url.replace("clickhouse:", "clickhouses:").replace(f":{clickhouse.port}", f":{port}")
        proxy.kill()


def test_tls_is_verified(redis, url, secure, authority, new_service):
    said = new_service(store={"url": secure}).command("run", code=69)
    assert "store.ca_file" in said and said.count("\n") == 1
    trusted = {"url": secure, "ca_file": authority.issuer}
    by_other_name = trusted | {"url": secure.replace("127.0.0.1", "localhost")}
    assert "mismatch" in new_service(store=by_other_name).command("run", code=69)
    assert "clickhouses://" in new_service(store=trusted | {"url": url}).command("check", code=78)
    redis.publish(successes(5))
    service = new_service(store=trusted)
    service.command("run", "--drain")
    assert service.saved() == 5


def test_only_the_batcher_loads_the_client(redis, url, new_service):
    service = new_service(store={"url": url}).start()
    redis.publish(successes(1))
    redis.await_empty()
    loaded = [
        process.pid
        for process in service.processes()
        if any("clickhouse_driver" in mapped.path for mapped in process.memory_maps())
    ]
    assert loaded == service.pids("batcher")
