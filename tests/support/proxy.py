"""A TCP proxy to Redis that can lose the reply to a command that has run."""

import contextlib
import socket
import threading
from collections import Counter


class Proxy:
    def __init__(self, target_port):
        self._target, self._listener = target_port, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._to_lose, self.lost = Counter(), 0
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_replies_to(self, *markers, times):
        self._to_lose.update(dict.fromkeys(markers, times))

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server, asked = socket.create_connection(("127.0.0.1", self._target)), bytearray()
                for relay in (self._relay_commands, self._relay_replies):
                    threading.Thread(
                        target=relay, args=(client, server, asked), daemon=True
                    ).start()

    def _relay_commands(self, client, server, asked):
        with contextlib.suppress(OSError):
            while data := client.recv(65536):
                asked += data
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _relay_replies(self, client, server, asked):
        with client, server, contextlib.suppress(OSError):
            while (data := server.recv(65536)) and not self._loses(bytes(asked), data):
                asked.clear()
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)

    def _loses(self, command, reply):
        marker = next((m for m, left in self._to_lose.items() if left and m in command), None)
        # Only a read that found entries strands anything.
        is_empty_read = marker in (b'"max_entry_bytes"', b'"serial"') and b"attempt" not in reply
        if marker is None or is_empty_read or not reply.startswith(b"*"):
            return False
        self._to_lose[marker] -= 1
        self.lost += 1
        return True
