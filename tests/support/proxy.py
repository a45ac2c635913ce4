"""TCP proxies that fail as real ones do."""

import contextlib
import re
import socket
import threading
from collections import Counter


class Relay:
    """It passes replies through `rewrite`. After `mute`, the open connections carry nothing."""

    def __init__(self, target_port, rewrite=lambda reply: reply):
        self.target = target_port
        self._rewrite = rewrite
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = self._listener.getsockname()[1]
        self._open = []
        self._muted = set()
        self._heard = set()
        self.mutes_all = False  # That covers new connections too.
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def swallowed(self):
        """How many of the muted connections something was sent on."""
        return len(self._heard)

    def mute(self):
        self._muted.update(self._open)

    def cut(self):
        while self._open:
            with self._open.pop() as end, contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def pass_reply(self, request, reply):
        """What to send on; None ends the connection."""
        return self._rewrite(reply)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", self.target))
                except ConnectionRefusedError:
                    client.close()
                    continue
                self._open += (client, server)
                if self.mutes_all:
                    self.mute()
                for relay, args in self._directions(client, server):
                    threading.Thread(target=relay, args=args, daemon=True).start()

    def _directions(self, client, server):
        request = bytearray()

        def note(data):
            request.extend(data)
            return data

        def answer(data):
            passed = self.pass_reply(bytes(request), data)
            request.clear()
            return passed

        return (self._copy, (client, server, note)), (self._copy, (server, client, answer))

    def _copy(self, source, target, change):
        with contextlib.suppress(OSError):
            while (data := source.recv(65536)) and (data := change(data)) is not None:
                if source not in self._muted:
                    target.sendall(data)
                else:
                    self._heard.add(source)
        with contextlib.suppress(OSError):
            if source not in self._muted:
                target.shutdown(socket.SHUT_RDWR)


class LossyRelay(Relay):
    """To Redis. It can lose the reply to a command that has run."""

    def __init__(self, target_port):
        self._to_lose = Counter()
        self.lost = 0
        super().__init__(target_port)

    def lose_replies_to(self, *markers, times):
        self._to_lose.update(dict.fromkeys(markers, times))

    def pass_reply(self, request, reply):
        marker = next((m for m, left in self._to_lose.items() if left and m in request), None)
        # Only a read that found entries strands anything.
        is_empty_read = marker in (b'"max_entry_bytes"', b'"serial"') and b"attempt" not in reply
        if marker is None or is_empty_read or not reply.startswith(b"*"):
            return reply
        self._to_lose[marker] -= 1
        self.lost += 1
        return None


class HttpProxy:
    """A forward proxy to loopback. `heads` has the first request of each connection."""

    def __init__(self):
        self.heads = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.heads.append(head := client.recv(65536))
                port = re.match(rb"\w+ \S*?:(\d+)[ /]", head)[1]
                server = socket.create_connection(("127.0.0.1", int(port)))
                if head.startswith(b"CONNECT"):
                    client.sendall(b"HTTP/1.1 200 -\r\n\r\n")
                else:
                    server.sendall(head)
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target):
        with contextlib.suppress(OSError), source:
            while data := source.recv(65536):
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
