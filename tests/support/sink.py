"""An HTTP server on loopback that a test tells how to answer."""

import asyncio
import json
import re
import threading
import time
from typing import NamedTuple

import uvloop

from procs.runtime.host import raise_file_limit

HANG = object()
TRICKLE = object()
CUT = object()  # a 200, and then the line closes in mid-body
FLOOD = object()  # a 200 whose body never ends
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Answer(NamedTuple):
    status: int
    after: float = 0
    header: str = ""
    body: bytes = b""


class Post(NamedTuple):
    head: bytes
    body: bytes
    at: float

    @property
    def headers(self):
        lines = self.head.decode().split("\r\n")[1:]
        return {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}

    @property
    def events(self):
        return list(map(json.loads, self.body.splitlines()))

    @property
    def attempts(self):
        return [event["data"]["attempt"]["id"] for event in self.events]


class HttpSink:
    """`answer` is a status, an Answer, one of the markers above, or a function of the Post."""

    def __init__(self, answer=204, tls=None):
        raise_file_limit()
        self.answer = answer
        self.posts = []
        self.taken = []
        self.lines = set()
        self.loop = uvloop.new_event_loop()
        start = self.loop.create_server(lambda: _Line(self), "127.0.0.1", 0, backlog=4096, ssl=tls)
        self._server = self.loop.run_until_complete(start)
        port = self._server.sockets[0].getsockname()[1]
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{port}/hook"
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def events(self, prefix=""):
        return [e for post in self.taken[:] for e in post.events if e["topic"].startswith(prefix)]

    def attempts(self, prefix="attempt."):
        """The attempt of each event that was taken, repeats included."""
        return [event["data"]["attempt"]["id"] for event in self.events(prefix)]

    def hang_up(self):
        self.loop.call_soon_threadsafe(self._hang_up)

    def _hang_up(self):
        for line in list(self.lines):
            if not line.is_closing() and (post := line.get_protocol().trickling):
                self.taken.append(post)  # Its 200 stands, though the body is cut short.
            line.abort()

    def close(self):
        self.loop.call_soon_threadsafe(self._server.close)
        self.hang_up()
        self.loop.call_soon_threadsafe(self.loop.call_soon, self.loop.stop)
        self._thread.join()
        self.loop.close()


class _Line(asyncio.Protocol):
    def __init__(self, sink):
        self.sink = sink
        self.unread = b""
        self.needed = 0
        self.trickling = None

    def connection_made(self, transport):
        self.line = transport
        self.sink.lines.add(transport)

    def connection_lost(self, _error):
        self.sink.lines.discard(self.line)

    def data_received(self, data):
        self.unread += data
        if len(self.unread) < self.needed:
            return
        head, gap, body = self.unread.partition(b"\r\n\r\n")
        if not gap:
            return
        self.needed = len(head + gap) + int(_LENGTH.search(head)[1])
        if len(self.unread) < self.needed:
            return
        self.unread = b""
        self.needed = 0
        post = Post(head, body, time.monotonic())
        answer = self.sink.answer
        self.sink.posts.append(post)
        if callable(answer):
            answer = answer(post)
        if type(answer) is int:
            self.reply(post, answer)
        elif answer is TRICKLE or answer is FLOOD:
            self.trickling = post
            self.line.write(b"HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n")
            self.repeat(b"." if answer is TRICKLE else b"." * 50_000)
        elif answer is CUT:
            self.line.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n.")
            self.line.close()
        elif answer is not HANG:
            self.sink.loop.call_later(answer.after, self.reply, post, answer.status, *answer[2:])

    def repeat(self, data):
        if not self.line.is_closing():
            self.line.write(data)
            self.sink.loop.call_later(0.05, self.repeat, data)

    def reply(self, post, status, header="", body=b""):
        if not self.line.is_closing():
            if status // 100 == 2:
                self.sink.taken.append(post)
            extra = f"{header}\r\n" if header else ""
            head = f"HTTP/1.1 {status} -\r\n{extra}Content-Length: {len(body)}\r\n\r\n"
            self.line.write(head.encode() + body)
