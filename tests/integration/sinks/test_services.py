"""Tests how each HTTP client reads the replies of Slack, Discord and PagerDuty."""

import time

import pytest

from pipeline.flow.work import Outcome
from pipeline.sinks.http.settings import HttpSettings
from tests.support.sending import sender
from tests.support.sink import Answer


@pytest.fixture(params=["direct", "curl", "requests"])
def connect(request):
    def connect(url, **settings):
        sink = HttpSettings("s", url=url, client=request.param, **settings)
        sink.validate("s")
        return sender(sink)

    return connect


def test_a_refusal_in_a_200_is_no_success(new_sink, connect):
    sink = new_sink()
    send = connect(sink.url, format="slack")
    send_envelope = connect(sink.url)
    for body, outcome in {
        b'{"ok": false, "error": "not_in_channel"}': Outcome.FAILED,
        b'{"error":"ratelimited","ok":false}': Outcome.THROTTLED,
        b"channel_is_archived": Outcome.FAILED,
        b'{"status":"invalid event"}': Outcome.FAILED,
        b"<!DOCTYPE html><title>Sign in</title>": Outcome.FAILED,
        b"ok": Outcome.ACCEPTED,
        b"": Outcome.ACCEPTED,
        rb'{"ok":true,"message":{"text":"{\"ok\":false}"}}': Outcome.ACCEPTED,
        b'{"status":"success","message":"Event processed"}': Outcome.ACCEPTED,
    }.items():
        sink.answer = Answer(200, body=body)
        result = send()
        assert result.outcome is outcome and send_envelope().outcome is Outcome.ACCEPTED
        assert outcome is Outcome.ACCEPTED or result.reply == f"HTTP 200: {body.decode()}"


@pytest.mark.parametrize(
    ("format_", "path", "asked"),
    [
        ("discord", "/api/webhooks/1/T?thread_id=2", "/api/v10/webhooks/1/T?thread_id=2&wait=true"),
        ("discord", "/api/v6/webhooks/1/T", "/api/v10/webhooks/1/T?wait=true"),
        ("discord", "/api/v11/webhooks/1/T", "/api/v11/webhooks/1/T?wait=true"),
        ("slack", "/api/webhooks/1/T/slack", "/api/v10/webhooks/1/T/slack"),
        ("event", "/api/webhooks/1/é", "/api/webhooks/1/%C3%A9"),
    ],
)
def test_the_path_that_is_asked_for(new_sink, connect, format_, path, asked):
    sink = new_sink()
    connect(sink.url.replace("/hook", path), format=format_)()
    assert sink.posts[0].head.split()[1].decode() == asked


def test_retry_after_as_a_fraction_twice_or_a_unix_time(new_sink, connect):
    sink = new_sink()
    send = connect(sink.url)

    def wait(*values):
        sink.answer = Answer(429, header="\r\n".join(f"retry-after: {v}" for v in values))
        return send().retry_after

    assert [wait("0.4"), wait(7, 7), wait(-5), wait("")] == [0.4, 7, 0, 0]
    assert 800 < wait(int(time.time()) + 900) <= 900
