"""One keep-alive connection, which writes a request and parses the reply with llhttp."""

import socket
import ssl

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from pipeline.errors import first_line
from pipeline.flow.work import Event
from pipeline.sinks.http.request import KEPT_BODY_BYTES, MAX_REPLY_BYTES

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# Each read takes a whole TLS record. A smaller read could leave decrypted bytes in OpenSSL's
# buffer, where epoll does not see them.
_TLS_RECORD = 16384
_NOTHING = memoryview(b"")


class Connection:
    sock: socket.socket

    def __init__(self) -> None:
        # The batch is empty while the connection is idle.
        self.batch: list[Event] = []
        self.is_reused = False
        # `close_idle` resets this flag, and spares a connection that has been used since.
        self.is_used = True
        self.unsent = _NOTHING
        self.status = 0
        self._received = 0
        self.retry_after = b""
        self.body_start = b""
        self.is_answered = False
        # Once this is set, the connection cannot carry another request.
        self.close_reason = ""
        self._parser = HttpResponseParser(self)
        # Some servers break these rules of HTTP, and curl and requests tolerate that too.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_transfer_encoding=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def close(self) -> None:
        del self._parser  # The parser refers to this object, and that cycle would linger.
        self.batch = []
        self.unsent = _NOTHING
        if hasattr(self, "sock"):
            self.sock.close()

    def write(self, data: bytes | memoryview) -> None:
        """Writes as much as the socket takes, and leaves the rest in `unsent`."""
        try:
            while (sent := self.sock.send(data)) < len(data):
                data = memoryview(data)[sent:]
        except _WOULD_BLOCK:
            self.unsent = memoryview(data)
            return
        except OSError as error:
            # The server may have refused the request after its headers, and closed the connection.
            # That refusal can still be read.
            while not self.is_answered and self.read():
                pass
            self.close_reason = first_line(error)
        self.unsent = _NOTHING

    def read(self) -> bool:
        """Reads once, and returns whether there may be more to read."""
        try:
            data = self.sock.recv(_TLS_RECORD)
            self._parser.feed_data(data)
        except _WOULD_BLOCK:
            return False
        except OSError as error:
            self.close_reason = first_line(error)
        except (HttpParserError, HttpParserUpgrade):
            self.close_reason = "the reply is not HTTP"
        else:
            self._received += len(data)
            if not data:
                self.close_reason = "the connection was closed without a reply"
            elif self._received > MAX_REPLY_BYTES:
                self.close_reason = "the reply is too long"
        return not self.close_reason

    def reset_for_reuse(self) -> None:
        """Resets the connection for the next request."""
        self.status = 0
        self._received = 0
        self.retry_after = b""
        self.body_start = b""
        self.is_reused = True
        self.is_answered = False
        self.batch = []

    # The parser calls the methods below.

    def on_headers_complete(self, _reason: bytes = b"") -> None:
        if self.is_answered:
            self.close_reason = "the server sent a second reply"
        else:
            self.status = self._parser.get_status_code()

    # The status is also noted at the status line, so that it counts even if a header is malformed.
    on_status = on_headers_complete

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.status >= 300 and name.lower() == b"retry-after":
            self.retry_after = self.retry_after or value

    def on_body(self, chunk: bytes) -> None:
        if len(self.body_start) < KEPT_BODY_BYTES:
            self.body_start += chunk

    def on_message_complete(self) -> None:
        if self.status >= 200:
            self.is_answered = True
            if not self._parser.should_keep_alive():
                self.close_reason = "the server does not keep connections open"
