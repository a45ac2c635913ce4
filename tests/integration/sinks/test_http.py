"""Both HTTP clients must behave alike."""

import hmac
import time
from datetime import UTC, datetime
from email.utils import formatdate

import pytest
from standardwebhooks import Webhook

from pipeline.flow.work import Outcome, Result
from pipeline.sinks.http.settings import HttpSettings
from tests.support.certificates import Certificates
from tests.support.sending import sender
from tests.support.sink import CUT, FLOOD, HANG, TRICKLE, Answer
from tests.support.waiting import spare_port

OLD, NEW = "whsec_b2xkLWtleS1vbGQta2V5", "whsec_bmV3LWtleS1uZXcta2V5"


def connect(**settings):
    return sender(HttpSettings("s", **settings))


@pytest.fixture(params=["curl", "requests"])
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
        (413, Result(Outcome.REFUSED, "HTTP 413")),
        (Answer(429, header="Retry-After: 7"), Result(Outcome.FAILED, "HTTP 429", 7)),
        (Answer(503, header="Retry-After: soon"), Result(Outcome.FAILED, "HTTP 503")),
    ],
)
def test_answers(new_sink, client, answer, expected):
    sink = new_sink(answer)
    assert connect(url=sink.url, client=client, timeout=30)() == expected
    assert len(sink.posts) == 1


def test_retry_after_may_be_a_date(new_sink, client):
    sink = new_sink(
        Answer(503, header=f"Retry-After: {formatdate(time.time() + 900, usegmt=True)}")
    )
    assert 800 < connect(url=sink.url, client=client)().retry_after <= 900


@pytest.mark.parametrize("answer", [HANG, TRICKLE])
def test_the_timeout_bounds_the_exchange_and_frees_the_slot(new_sink, client, answer):
    sink = new_sink(answer)
    send = connect(url=sink.url, client=client, timeout=1)
    assert send() == Result(Outcome.FAILED, "timeout")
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
        stamp = first.headers["webhook-timestamp"]
        moment = datetime.fromtimestamp(int(stamp), UTC)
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
