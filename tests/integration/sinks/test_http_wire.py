"""The HTTP clients against servers and networks that bend the rules."""

import socket

import pytest

from pipeline.common.threads import in_background
from pipeline.sinks.http.settings import HttpSettings
from tests.support.raw_sink import RawSink
from tests.support.sending import sender
from tests.support.waiting import spare_port

EMPTY = b"Content-Length: 0\r\n\r\n"


@pytest.fixture(params=["direct", "curl", "requests"])
def connect(request):
    return lambda url, **more: sender(HttpSettings("s", url=url, client=request.param, **more))


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (b"HTTP/1.0 200 OK\r\n\r\nuntil it closes", "HTTP 200"),
        (b"HTTP/1.1 200\r\n" + EMPTY, "HTTP 200"),
        (b"HTTP/1.1 200 OK\nContent-Length: 0\n\n", "HTTP 200"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n" + EMPTY, "HTTP 200"),
        (b"HTTP/1.1 200 OK\r\nX: \x01\xff\r\n" + EMPTY, "HTTP 200"),
        (b"HTTP/1.1 204 -\r\nContent-Length: 2\r\n\r\nok", "HTTP 204"),
        (b"HTTP/1.1 100 -\r\n\r\nHTTP/1.1 500 -\r\n" + EMPTY, "HTTP 500"),
        (b"HTTP/1.1 500 -\r\n" + EMPTY + b"HTTP/1.1 200 -\r\n" + EMPTY, "HTTP 500"),
        (
            b"HTTP/1.1 500 -\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nno\r\n1\r\nw\r\n0\r\n\r\n",
            "HTTP 500: now",
        ),
        (b"220 mail.example ready\r\n", None),
        (b"HTTP/1.1 100 -\r\n\r\n", None),
        (b"", None),
    ],
)
def test_an_odd_reply_is_never_mistaken_for_the_one_before(own, connect, reply, expected):
    def answer(connection, served):
        connection.sendall(reply)
        connection.shutdown(socket.SHUT_WR)
        return True

    sink = own(RawSink())
    send = connect(sink.url)
    assert send().reply == "HTTP 204"
    sink.meet = answer
    for said in (send().reply, send().reply):
        assert said == expected if expected else not said.startswith("HTTP 2")


def test_a_refused_tunnel_is_a_failure_that_shows_no_password(connect):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = f"http://me:hunter2@127.0.0.1:{listener.getsockname()[1]}"

        def refuse():
            with listener.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(b"HTTP/1.1 407 -\r\n" + EMPTY)

        in_background(refuse)
        said = connect(f"https://127.0.0.1:{spare_port()}/", proxy=proxy)().reply
    assert "407" in said and "hunter2" not in said


def test_addresses_that_refuse_or_are_silent_are_skipped(own, monkeypatch):
    sink = own(RawSink())
    silent = own(socket.create_server(("127.0.0.1", 0), backlog=0))
    # This fills the listener's backlog, so that it answers no further connection.
    own(socket.create_connection(silent.getsockname()))
    ports = [spare_port(), silent.getsockname()[1], sink.port]
    found = [socket.getaddrinfo("127.0.0.1", port, 0, socket.SOCK_STREAM)[0] for port in ports]

    def look_up(*_):
        if failures:
            raise failures.pop()
        return found

    failures = [socket.gaierror(socket.EAI_AGAIN, "try again")]
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    send = sender(HttpSettings("s", url="http://localhost/", client="direct", timeout=30))
    assert send().reply == "cannot connect to localhost port 80: try again"
    assert send().reply == "HTTP 204" and found[0][4][1] == sink.port
