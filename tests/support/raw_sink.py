"""An HTTP sink at the level of its sockets."""

import contextlib
import http.client
import socket
import struct
import threading


class RawSink:
    """`meet(connection, served)` sees each request before its body is read. If it returns true, the
    connection is closed; `served` is how many that connection has answered."""

    def __init__(self, meet=lambda connection, served: False, tls=None):
        self.meet = meet
        self._tls = tls
        self.heads = 0
        self.bodies = []
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = self._listener.getsockname()[1]
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.port}/"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            reader = stack.enter_context(stack.enter_context(connection).makefile("rb"))
            served = 0
            while reader.readline():
                length = int(http.client.parse_headers(reader)["Content-Length"])
                self.heads += 1
                if self.meet(connection, served):
                    return
                self.bodies.append(reader.read(length))
                connection.sendall(b"HTTP/1.1 204 -\r\n\r\n")
                served += 1


def reset_on_close(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return True
