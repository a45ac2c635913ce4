"""The HTTP clients must behave alike."""

import base64
import hmac
import threading
import time
from datetime import UTC, datetime

import hypothesis
import pytest
from hypothesis import given
from hypothesis import strategies as st
from standardwebhooks import Webhook

from pipeline.errors import SettingsError
from pipeline.flow.work import Outcome, Result
from pipeline.sinks.http.settings import HttpSettings
from pipeline.sinks.interface import TIMED_OUT
from tests.support.certificates import Certificates
from tests.support.proxy import HttpProxy, Relay
from tests.support.raw_sink import RawSink, reset_on_close
from tests.support.sending import batch_of, collect, sender
from tests.support.sink import CUT, FLOOD, HANG, TRICKLE, Answer
from tests.support.waiting import eventually, spare_port

CLIENTS = ["direct", "curl", "requests"]
OLD = "whsec_b2xkLWtleS1vbGQta2V5"
NEW = "whsec_bmV3LWtleS1uZXcta2V5"


def connect(**settings):
    return sender(HttpSettings("s", **settings))


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (202, Result(Outcome.ACCEPTED, "HTTP 202")),
        (CUT, Result(Outcome.ACCEPTED, "HTTP 200")),
        (FLOOD, Result(Outcome.ACCEPTED, "HTTP 200")),
        (Answer(103, header="\r\nHTTP/1.1 200 OK"), Result(Outcome.ACCEPTED, "HTTP 200")),
        (Answer(307, header="Location: /other"), Result(Outcome.FAILED, "HTTP 307")),
        (422, Result(Outcome.REFUSED, "HTTP 422")),
        (413, Result(Outcome.TOO_LARGE, "HTTP 413")),
        (Answer(429, header="Retry-After: 7"), Result(Outcome.THROTTLED, "HTTP 429", 7, True)),
        (Answer(503, header="Retry-After: soon"), Result(Outcome.FAILED, "HTTP 503", 0, True)),
    ],
)
def test_answers(new_sink, client, answer, expected):
    sink = new_sink(answer)
    assert connect(url=sink.url, client=client, timeout=30)() == expected
    assert len(sink.posts) == 1


@pytest.mark.parametrize(
    "form",
    ["%a, %d %b %Y %H:%M:%S GMT", "%A, %d-%b-%y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y", "%FT%TZ"],
)
def test_retry_after_may_be_a_date_in_any_zone(new_sink, client, form, monkeypatch, request):
    request.addfinalizer(lambda: (monkeypatch.undo(), time.tzset()))
    monkeypatch.setenv("TZ", "JST-9")
    time.tzset()
    date = time.strftime(form, time.gmtime(time.time() + 900))
    sink = new_sink(Answer(503, header=f"Retry-After: {date}"))
    assert 800 < connect(url=sink.url, client=client)().retry_after <= 900


@pytest.mark.parametrize("answer", [HANG, TRICKLE])
def test_the_timeout_bounds_the_exchange_and_frees_the_slot(new_sink, client, answer):
    sink = new_sink(answer)
    send = connect(url=sink.url, client=client, timeout=1)
    assert send() == TIMED_OUT
    sink.answer = 200
    assert send().outcome is Outcome.ACCEPTED


def test_an_error_does_not_quote_the_url(client):
    result = connect(url=f"http://me:hunter2@127.0.0.1:{spare_port()}/hunter2", client=client)()
    assert result.outcome is Outcome.FAILED and "hunter2" not in result.reply


def test_headers_a_name_to_resolve_and_no_cookies_or_proxies(new_sink, client, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{spare_port()}")
    sink = new_sink(Answer(200, header="Set-Cookie: a=b"))
    url = sink.url.replace("127.0.0.1", "me:p%40ss@localhost")
    send = connect(url=url, client=client, headers={"X-Team": "ops"})
    assert send().outcome is send(b'"%b"' % (b"x" * 3_000_000)).outcome is Outcome.ACCEPTED
    headers = sink.posts[1].headers
    assert (headers["authorization"], headers["x-team"]) == ("Basic bWU6cEBzcw==", "ops")
    assert headers["content-type"] == "application/json"
    assert not headers.keys() & {"cookie", "expect"} and len(sink.lines) == 1


def test_a_batch_is_signed_whole_with_each_secret(new_sink, client):
    sink = new_sink()
    send = connect(url=sink.url, client=client, secret=(NEW, OLD), batch_lines=5)
    send(b"1", b"2")
    send(b"1", b"2")
    first, again = sink.posts
    assert (first.body, first.headers["content-type"]) == (b"1\n2\n", "application/x-ndjson")
    assert first.headers["webhook-id"] == again.headers["webhook-id"]
    for secret in (OLD, NEW):
        timestamp = first.headers["webhook-timestamp"]
        moment = datetime.fromtimestamp(int(timestamp), UTC)
        signature = Webhook(secret).sign(first.headers["webhook-id"], moment, "1\n2\n")
        assert signature in first.headers["webhook-signature"].split()


def test_outposts_signature(new_sink, client):
    sink = new_sink()
    connect(url=sink.url, client=client, secret="any text", signature="outpost")(b"[]")
    digest = hmac.new(b"any text", b"[]", "sha256").hexdigest()
    assert sink.posts[0].headers["x-outpost-signature"] == f"v0={digest}"


def test_a_large_body_goes_over_tls(new_sink, client, tmp_path):
    certificates = Certificates(tmp_path)
    send = connect(
        url=new_sink(tls=certificates.server()).url, client=client, ca_file=certificates.root
    )
    assert send(b"1" * 3_000_000).outcome is Outcome.ACCEPTED


def warm(client, url, count, sink, **settings):
    """Opens `count` keep-alive connections. Returns a function that sends n requests at once."""
    transport = HttpSettings("s", url=url, client=client, **settings).open(count)

    def send(count):
        transport.start([batch_of(b"{}") for _ in range(count)], time.monotonic())
        return [result.reply for _, result in collect(transport, count)]

    together = threading.Barrier(count)
    meet = sink.meet
    sink.meet = lambda *_: together.wait() is None
    assert send(count) == ["HTTP 204"] * count
    sink.meet = meet
    return send


@pytest.mark.parametrize("drop", [lambda connection: True, reset_on_close], ids=["close", "reset"])
def test_kept_connections_that_are_dropped_cost_no_try(own, client, drop):
    sink = own(RawSink(lambda connection, served: served and drop(connection)))
    send = warm(client, sink.url, 12, sink)
    assert send(1) + send(12) + send(12) == ["HTTP 204"] * 25 and len(sink.bodies) == 37


def test_silently_dead_connections_cost_no_try_and_one_timeout(own, client):
    sink = own(RawSink())
    relay = own(Relay(sink.port))
    send = warm(client, f"http://127.0.0.1:{relay.port}/", 40, sink, timeout=2)
    relay.mute()
    assert send(3) == ["HTTP 204"] * 3 and relay.swallowed == 3
    assert send(40) == ["HTTP 204"] * 40 and relay.swallowed == 3


@pytest.mark.parametrize("hangs", [False, True])
def test_a_new_connection_that_fails_is_not_tried_again(own, client, hangs):
    sink = own(RawSink())
    send = warm(client, sink.url, 1, sink, timeout=1)
    sink.meet = lambda *_: time.sleep(3 * hangs) or True
    assert "HTTP 204" not in send(1) and sink.heads == 3


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("then", ["close", "reset", "wait"])
def test_a_refusal_before_the_body_is_read_is_seen(own, client, tls, then, tmp_path):
    def refuse(connection, served):
        connection.sendall(b"HTTP/1.1 413 -\r\nContent-Length: 2\r\n\r\nno")
        if then == "wait":
            done.wait()
        return then != "reset" or reset_on_close(connection)

    certificates = Certificates(tmp_path)
    done = threading.Event()
    sink = own(RawSink(refuse, certificates.server() if tls else None))
    send = connect(url=sink.url, client=client, ca_file=certificates.root, timeout=60)
    replies = [
        send(b"1" * size).reply for size in (20_000_000, 200_000)[: 1 + (then != "wait")] * 3
    ]
    done.set()
    assert set(replies) == {"HTTP 413: no"}


@pytest.mark.parametrize(
    "url",
    [
        "http://${HOST}/",
        "http://a..b/",
        "http://*/",
        "http://[::1/",
        "http://a:99999",
        "http://a%2/",
    ],
)
def test_a_url_that_a_client_cannot_parse_is_refused(url):
    with pytest.raises(SettingsError, match=r"^s\.url: "):
        HttpSettings("s", url=url).validate("s")


PIECES = [
    "a",
    "B-1",
    "_",
    ".",
    "..",
    "1",
    "0x7f",
    "256",
    "[",
    "]",
    "::1",
    "[::1]",
    "[fe80::1%25lo]",
]


@given(st.lists(st.sampled_from([*PIECES, *":@/?#%\\{$*", ":80", "%41", "u:p@"]), max_size=5))
@hypothesis.settings(max_examples=1500)
def test_every_client_opens_on_any_url_that_is_valid(pieces):
    for client in CLIENTS:
        sink = HttpSettings("s", url="http://" + "".join(pieces), client=client)
        try:
            sink.validate("s")
        except SettingsError:
            return
        transport = sink.open(1)
        assert transport.collect(0) == []


@pytest.mark.parametrize("tls", [False, True])
def test_a_proxy_carries_every_request(own, client, tls, new_sink, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    certificates = Certificates(tmp_path)
    proxy = own(HttpProxy())
    sink = new_sink(tls=certificates.server() if tls else None)
    via = proxy.url.replace("//", "//me:p%40ss@")
    send = connect(url=sink.url, client=client, ca_file=certificates.root, proxy=via)
    assert send().reply == "HTTP 204"
    sink.hang_up()
    eventually(lambda: not sink.lines)
    assert send().reply == "HTTP 204" and len(sink.taken) == len(proxy.heads) == 2
    assert all(base64.b64encode(b"me:p@ss") in head for head in proxy.heads)


def test_a_proxy_that_is_down_is_named_and_the_sink_is_not(new_sink):
    port = spare_port()
    reply = connect(url=new_sink().url, client="direct", proxy=f"http://127.0.0.1:{port}")().reply
    assert reply == f"cannot connect to the proxy 127.0.0.1 port {port}: Connection refused"


def test_a_refusal_shows_the_start_of_its_body_without_secrets(new_sink, client):
    body_start = b"no such webhook\r\n /T0K3N-in-path?key=s3cr3t-key Bearer t0ken-1 \x1b[2J\xff"
    sink = new_sink(Answer(404, body=body_start + b"." * 9000))
    url = f"{sink.url}/webhook/T0K3N-in-path?key=s3cr3t-key"
    headers = {"A": "Bearer t0ken-1"}
    send = connect(url=url, client=client, headers=headers)
    reply = send().reply
    assert reply.startswith("HTTP 404: no such webhook /***?key=*** Bearer *** \\x1b[2J\ufffd..")
    assert len(reply) < 220
    sink.answer = 404
    assert send().reply == "HTTP 404"


def test_idle_connections_are_closed(new_sink, client):
    sink = new_sink(Answer(200, after=0.1))
    transport = HttpSettings("s", url=sink.url, client=client).open(40)
    for _ in range(2):
        transport.start([batch_of(b"{}") for _ in range(40)], time.monotonic())
        transport.close_idle()
        assert {result.outcome for _, result in collect(transport, 40)} == {Outcome.ACCEPTED}
        transport.close_idle()
        eventually(lambda: not sink.lines)
