import contextlib
import gzip
import json
import shutil
import socket
import ssl
import threading
import time
import zlib
from http.client import HTTPConnection

import pytest
import requests
import trustme

from tests.support.certificates import Certificates
from tests.support.entries import make, names, ndjson, successes, to_bytes
from tests.support.servers import run_syslog_ng
from tests.support.service import http
from tests.support.waiting import eventually, spare_port


class Intake:
    def __init__(self, new_service, *sinks, broker=(), **settings):
        self.tcp = spare_port()
        self.http = spare_port()
        addresses = {"tcp": f"127.0.0.1:{self.tcp}", "http": f"127.0.0.1:{self.http}"}
        self.service = new_service(*sinks, intake=addresses | settings, broker=dict(broker)).start()
        self.url = f"http{'s' if 'tls_cert' in settings else ''}://{addresses['http']}/entries"

    def post(self, data, **options):
        with requests.Session() as session:
            session.trust_env = False
            return session.post(self.url, data, timeout=60, **options)

    def connect(self, port=None):
        return socket.create_connection(("127.0.0.1", port or self.tcp), timeout=60)


def is_closed_by_peer(line):
    with contextlib.suppress(ConnectionError):
        while line.recv(4096):
            pass
    return True


def test_a_request_is_taken_whole_or_not_at_all(redis, new_service):
    intake = Intake(new_service)
    refused = intake.post(ndjson([make("no"), make("never", "maybe")]))
    assert (refused.status_code, refused.json()["error"][:22]) == (400, "line 2: attempt.status")
    zipped = {"headers": {"Content-Encoding": "gzip"}}
    assert intake.post(b"not gzip", **zipped).status_code == 400
    assert intake.post(b"\n").status_code == 400
    assert intake.post(to_bytes(make("one"))).json() == {"accepted": 1}
    accepted = intake.post(gzip.compress(ndjson(successes(2000))), **zipped)
    assert (accepted.status_code, accepted.json()) == (202, {"accepted": 2000})
    redis.await_empty()
    assert intake.service.saved() == 2001


def test_gzip_is_taken_only_whole(redis, new_service):
    intake = Intake(new_service)
    zipped = {"headers": {"Content-Encoding": "gzip"}}
    first, second = (gzip.compress(ndjson(successes(300, start))) for start in (0, 300))
    packer = zlib.compressobj(wbits=31)
    unfinished = packer.compress(ndjson(successes(5))) + packer.flush(zlib.Z_SYNC_FLUSH)
    for body in (unfinished, first[:-1], first[:-8], first + second[:20], first + b"junk"):
        assert intake.post(body, **zipped).status_code == 400
    assert intake.post(first + second, **zipped).json() == {"accepted": 600}
    redis.await_empty()
    assert intake.service.saved() == 600


def test_a_client_that_sends_all_before_it_reads_sees_its_refusal(new_service):
    intake = Intake(new_service, token="right", max_connections=1)

    def status():
        with contextlib.closing(HTTPConnection("127.0.0.1", intake.http)) as connection:
            connection.request("POST", "/entries", b" " * 15_000_000)
            return connection.getresponse().status

    def status_beside_another():
        with intake.connect():
            time.sleep(0.1)  # It is refused itself while the one before is still counted.
            return status()

    assert status() == 401
    eventually(lambda: status_beside_another() == 503)


def test_a_reload_brings_renewed_certificates(new_service, tmp_path):
    old = Certificates(tmp_path / "old")
    new = Certificates(tmp_path / "new")
    pem = old.issue()
    clients = {c: c.issue("sender.test", "client") for c in (old, new)}
    ca = shutil.copy(old.issuer, tmp_path)
    intake = Intake(new_service, tls_cert=pem, tls_key=pem, tls_client_ca=str(ca))

    def works(server, client):
        with contextlib.suppress(requests.ConnectionError):
            return intake.post(to_bytes(make(1)), verify=server.root, cert=clients[client]).ok
        return False

    assert works(old, old) and not works(new, new)
    shutil.copy(new.issue(), pem)
    shutil.copy(new.issuer, ca)
    intake.service.reload()
    assert eventually(lambda: works(new, new)) and not works(new, old)


def test_a_request_that_inflates_past_the_limit_is_refused(new_service):
    intake = Intake(new_service)
    bomb = gzip.compress(bytes(200 * 2**20), compresslevel=1)
    assert intake.post(bomb, headers={"Content-Encoding": "gzip"}).status_code == 413
    with intake.connect(intake.http) as line:
        line.sendall(b"POST /entries HTTP/1.1\r\nHost: x\r\nContent-Length: 999999999\r\n\r\n")
        assert line.recv(12) == b"HTTP/1.1 413"
    assert intake.post(to_bytes(make(1))).status_code == 202


def test_bad_lines_are_dead_lettered_and_their_neighbours_taken(redis, new_service):
    intake = Intake(new_service, broker={"max_entry_bytes": 300_000})
    large = ndjson([make("large", data="x" * 250_000)])
    with intake.connect() as line:
        line.sendall(
            b"\xef\xbb\xbf" + ndjson([make(1)]) + b"\r\nnonsense\n" + b"y" * 900_000 + b"\n"
        )
        line.sendall(large + to_bytes(make("no line end")))
    eventually(lambda: intake.service.saved() == 3 and len(redis.dead_reasons()) == 2)
    assert "not JSON" in redis.dead_reasons()[0] and "max_entry_bytes" in redis.dead_reasons()[1]


def test_stalled_connections_are_closed_and_idle_ones_kept(redis, new_service):
    intake = Intake(new_service, stall_timeout=1)
    with intake.connect() as idle, intake.connect() as tcp:
        with intake.connect(intake.http) as head, intake.connect(intake.http) as body:
            tcp.sendall(b'{"event":')
            head.sendall(b"POST /entries HTTP/1.1\r\nHo")
            body.sendall(b"POST /entries HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
            assert body.recv(12) == b"HTTP/1.1 408"
            assert is_closed_by_peer(tcp) and is_closed_by_peer(head)
        idle.sendall(ndjson([make(1)]))
        eventually(lambda: intake.service.saved() == len(redis.dead_reasons()) == 1)


def test_idle_connections_take_none_of_the_window_and_extra_ones_are_refused(new_service):
    intake = Intake(new_service, max_connections=301, window=10)
    with contextlib.ExitStack() as stack:
        lines = [stack.enter_context(intake.connect()) for _ in range(301)]
        lines[-1].sendall(ndjson(successes(1000)))
        eventually(lambda: intake.service.saved() == 1000)
        with intake.connect(intake.http) as extra:
            head, _, body = extra.recv(4096).partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 503")
        assert "intake.max_connections" in json.loads(body)["error"]


def test_past_max_backlog_tcp_waits_and_http_is_told_to(redis, new_sink, new_service):
    sink = new_sink(503)
    intake = Intake(new_service, http(sink), window=50, max_backlog=200)
    with intake.connect() as line:
        sender = threading.Thread(target=line.sendall, args=[ndjson(successes(2000))])
        sender.start()
        eventually(lambda: intake.service.logged("intake_paused"))
        refused = intake.post(to_bytes(make("late")))
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert 200 < redis.length() <= 250
        sink.answer = 200
        sender.join()
    eventually(lambda: len(sink.taken) == 2000)
    assert set(sink.attempts()) == names(2000)


def test_without_flow_control_it_drops_and_counts(redis, new_sink, new_service):
    intake = Intake(
        new_service, http(new_sink(503)), window=50, max_backlog=200, flow_control=False
    )
    with intake.connect() as line:
        line.sendall(ndjson(successes(1000)))
    eventually(lambda: intake.service.report().total("intake_dropped") + redis.length() == 1000)
    assert intake.post(to_bytes(make("late"))).json() == {"accepted": 0, "dropped": 1}
    assert redis.length() <= 250


def test_what_was_sent_before_a_stop_is_on_the_stream(redis, new_sink, new_service):
    intake = Intake(new_service, http(new_sink(503)), window=10, max_backlog=20)
    with intake.connect() as line:
        line.sendall(ndjson(successes(100)))
        eventually(lambda: intake.service.logged("intake_paused"))
        intake.service.stop()
    assert redis.length() == 100


def test_without_redis_http_says_503_and_tcp_waits(redis, new_service):
    intake = Intake(new_service)
    redis.kill()
    with intake.connect() as line:
        line.sendall(ndjson(successes(10)))
    assert intake.post(to_bytes(make("refused"))).status_code == 503
    redis.start()
    eventually(lambda: intake.service.saved() == 10)


def test_a_token_and_client_certificates(new_service, tmp_path):
    authority = trustme.CA()
    ca, server, client = (str(tmp_path / name) for name in ("ca", "server", "client"))
    authority.cert_pem.write_to_path(ca)
    for path, name in ((server, "127.0.0.1"), (client, "sender.test")):
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(path)
    intake = Intake(new_service, tls_cert=server, tls_key=server, tls_client_ca=ca, token="t0ken")

    def post(token, **options):
        headers = {"Authorization": f"Bearer {token}"}
        return intake.post(to_bytes(make(token)), headers=headers, verify=ca, **options).status_code

    assert (post("t0ken", cert=client), post("wrong", cert=client)) == (202, 401)
    with pytest.raises(requests.ConnectionError):
        post("t0ken")
    context = ssl.create_default_context(cafile=ca)
    context.load_cert_chain(client)
    with context.wrap_socket(intake.connect(), server_hostname="127.0.0.1") as line:
        line.sendall(ndjson([make("by tcp")]))
        eventually(lambda: intake.service.saved() == 2)


@pytest.mark.parametrize("protocol", ["tcp", "http"])
def test_syslog_ng_forwards_into_it(redis, new_service, tmp_path, protocol):
    intake = Intake(new_service)
    (tmp_path / "attempts").write_bytes(ndjson(successes(1000)))
    destination = {
        "tcp": f'network("127.0.0.1" port({intake.tcp}) template("$MSG\\n"))',
        "http": f'http(url("{intake.url}") body("$MSG") batch-lines(100) batch-timeout(100))',
    }[protocol]
    with run_syslog_ng(tmp_path, f'file("{tmp_path}/attempts" flags(no-parse))', destination):
        eventually(lambda: intake.service.saved() == 1000)
    assert not redis.dead_reasons()
