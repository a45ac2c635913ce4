"""One kept connection: it writes a request, and reads the reply with llhttp."""

import socket
import ssl

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from pipeline.errors import first_line
from pipeline.flow.work import Event
from pipeline.sinks.http.request import REPLY_CAP, REPLY_START

_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_TLS_RECORD = 16384  # A read of less could leave some where no poll would find it.
_NOTHING = memoryview(b"")


class Connection:
    sock: socket.socket

    def __init__(self) -> None:
        self.batch: list[Event] = []  # while a request is open
        self.is_kept = False  # whether it has been answered before
        self.is_used = True  # since the last look for idle ones
        self.unsent = _NOTHING
        self.status = 0
        self._received = 0
        self.retry_after = b""
        self.body_start = b""
        self.is_answered = False
        self.problem = ""  # why it can carry nothing more
        self._parser = HttpResponseParser(self)
        # Servers bend these rules, and the other clients let them.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_transfer_encoding=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def close(self) -> None:
        del self._parser  # which refers to this
        self.batch = []
        self.unsent = _NOTHING
        if hasattr(self, "sock"):
            self.sock.close()

    def write(self, data: bytes | memoryview) -> None:
        try:
            while (sent := self.sock.send(data)) < len(data):
                data = memoryview(data)[sent:]
        except _NOT_NOW:
            self.unsent = memoryview(data)
            return
        except OSError as error:
            # A server may refuse a request by its head, and close.
            while not self.is_answered and self.read():
                pass
            self.problem = first_line(error)
        self.unsent = _NOTHING

    def read(self) -> bool:
        """Returns whether there may be more."""
        try:
            data = self.sock.recv(_TLS_RECORD)
            self._parser.feed_data(data)
        except _NOT_NOW:
            return False
        except OSError as error:
            self.problem = first_line(error)
        except (HttpParserError, HttpParserUpgrade):
            self.problem = "the reply is not HTTP"
        else:
            self._received += len(data)
            if not data:
                self.problem = "the connection was closed without a reply"
            elif self._received > REPLY_CAP:
                self.problem = "the reply is too long"
        return not self.problem

    def keep(self) -> None:
        """Readies it for the next request."""
        self.status = 0
        self._received = 0
        self.retry_after = b""
        self.body_start = b""
        self.is_kept = True
        self.is_answered = False
        self.batch = []

    # The parser calls these.

    def on_headers_complete(self, _reason: bytes = b"") -> None:
        if self.is_answered:
            self.problem = "a second reply"
        else:
            self.status = self._parser.get_status_code()

    on_status = on_headers_complete  # so that the status stands if the headers are faulty

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.status >= 300 and name.lower() == b"retry-after":
            self.retry_after = self.retry_after or value

    def on_body(self, chunk: bytes) -> None:
        if len(self.body_start) < REPLY_START:
            self.body_start += chunk

    def on_message_complete(self) -> None:
        if self.status >= 200:
            self.is_answered = True
            if not self._parser.should_keep_alive():
                self.problem = "the server keeps no connection"
