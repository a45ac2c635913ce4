"""One connection to RabbitMQ, with one channel, on a thread of its own."""

import logging
import threading
from collections.abc import Callable
from typing import Any

import pika
from pika import exceptions
from pika.channel import Channel

from pipeline.clients.amqp_address import amqp_address
from pipeline.common.addresses import mask_url
from pipeline.errors import NeedsPersonError, OutageError, first_line

# pika gives a silent connection up after 25 to 50 s. Sooner would cost deliveries in a mere stall.
_HEARTBEAT = 20
_CONNECT_TIMEOUT = 8.0
_BLOCKED_TIMEOUT = 30.0  # RabbitMQ reads nothing from a publisher while it is short of room.
_REMEDIES = {
    "ACCESS_REFUSED - Login": "correct the user and password in {where}.url",
    "ACCESS_REFUSED": "grant that to the user in {where}.url",
    "NOT_ALLOWED": "correct the virtual host in {where}.url, or let its user in",
    "NOT_FOUND - no queue": "create it, or correct {where}.queue; logmq declares nothing",
    "NOT_FOUND - no exchange": "create it, or correct its name; logmq declares nothing",
    "CERTIFICATE_VERIFY_FAILED": "renew its certificate, or set {where}.ca_file",
}

logging.getLogger("pika").setLevel(logging.CRITICAL + 1)  # Its failures are all reported here.


class Link:
    """It is used once: when the channel or the connection ends, the owner makes another.

    `on_open`, `on_end` and what is given to `call` run on the link's thread.
    """

    def __init__(
        self,
        url: str,
        ca_file: str,
        where: str,
        on_open: Callable[[Channel], None],
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        self.name, self._where = f"RabbitMQ at {mask_url(url)}", where
        self._on_open, self._on_end = on_open, on_end
        self._channel: Channel | None = None
        self.cause = ""  # why it ended, or is about to
        self.code = 0  # RabbitMQ's, if it closed the channel
        self._bug: BaseException | None = None
        self._has_ended = threading.Event()
        self._connection = pika.SelectConnection(
            _parameters(url, ca_file), self._open_channel, self._end, self._end
        )
        self._connection.ioloop.call_later(_CONNECT_TIMEOUT, self._check_open)
        threading.Thread(target=self._run, daemon=True).start()

    def has_ended(self, wait: float = 0) -> bool:
        ended = self._has_ended.wait(wait)
        if self._bug:
            raise self._bug
        return ended

    def error(self) -> OutageError:
        cause = f"{self.name}: {self.cause}"
        for mark, remedy in _REMEDIES.items():
            if mark in self.cause:
                return NeedsPersonError(cause.rstrip("."), remedy.format(where=self._where))
        return OutageError(cause)

    def call(self, action: Callable[[Channel], object]) -> None:
        """Does nothing unless the channel is open by then."""

        def if_open() -> None:
            if self._channel and self._channel.is_open:
                action(self._channel)

        self._connection.ioloop.add_callback_threadsafe(if_open)

    def close(self, cause: str = "closed") -> None:
        """After what was given to `call`."""
        self._connection.ioloop.add_callback_threadsafe(lambda: self._close(cause))

    def _run(self) -> None:
        try:
            self._connection.ioloop.start()
            self._connection.ioloop.close()
        except BaseException as error:
            self._bug = error
        self._has_ended.set()
        self._on_end()

    def _open_channel(self, _: object) -> None:
        def opened(channel: Channel) -> None:
            self._channel = channel
            self._on_open(channel)

        self._connection.channel(on_open_callback=opened).add_on_close_callback(self._lose_channel)

    def _check_open(self) -> None:
        """pika's own timeouts leave out the name lookup."""
        if not self._channel:
            self._close(f"no answer in {_CONNECT_TIMEOUT:.0f} s")

    def _lose_channel(self, _: object, error: BaseException) -> None:
        if isinstance(error, exceptions.ChannelClosedByBroker):
            self.code = error.reply_code
            self._close(error.reply_text)

    def _close(self, cause: str) -> None:
        self.cause = self.cause or cause
        if not (self._connection.is_closing or self._connection.is_closed):
            self._connection.close()

    def _end(self, _: object, error: BaseException | str) -> None:
        self.cause = self.cause or _root_cause(error)
        self._connection.ioloop.stop()


def _parameters(url: str, ca_file: str) -> pika.ConnectionParameters:
    address = amqp_address(url)
    options: dict[str, Any] = {}
    if address.tls:
        name = address.options.get("server_name_indication", address.host)
        options["ssl_options"] = pika.SSLOptions(address.tls_context(ca_file), name)
    return pika.ConnectionParameters(
        address.host,
        address.port,
        address.vhost,
        pika.PlainCredentials(address.user, address.password),
        heartbeat=_HEARTBEAT,
        socket_timeout=_CONNECT_TIMEOUT / 2,
        blocked_connection_timeout=_BLOCKED_TIMEOUT,
        client_properties={"connection_name": "logmq"},
        **options,
    )


def _root_cause(error: Any) -> str:
    """pika wraps an error in several of its own."""
    while not isinstance(error, str | OSError):
        if text := getattr(error, "reply_text", None):
            return str(text)
        wrapped = getattr(error, "exceptions", None) or [getattr(error, "exception", None)]
        inner = wrapped[-1] or (error.args[0] if error.args else None)
        if not isinstance(inner, str | BaseException):
            return first_line(error)
        error = inner
    return str(error)
