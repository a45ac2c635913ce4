"""One connection to RabbitMQ, with one channel, on a thread of its own."""

import logging
import os
import threading
from collections.abc import Callable
from typing import Any

import pika
from pika import data, exceptions
from pika.adapters.select_connection import IOLoop
from pika.channel import Channel

from pipeline.clients.amqp_address import AmqpAddress, amqp_address
from pipeline.clients.failures import describe
from pipeline.common.addresses import mask_url
from pipeline.errors import NeedsPersonError, OutageError, first_line

# With this heartbeat, pika closes a silent connection after 25 to 50 s. A shorter one would close
# it during a mere stall, and RabbitMQ would count a redelivery for every unacked message.
_HEARTBEAT = 20
_CONNECT_TIMEOUT = 8.0
# The first key that occurs in a failure's cause picks the advice.
_REMEDIES = {
    "ACCESS_REFUSED - Login": "correct the user and password in {where}.url",
    "ACCESS_REFUSED": "grant that permission to the user in {where}.url",
    "could not negotiate": "set auth_mechanism in {where}.url to one that RabbitMQ offers",
    "its TLS settings": "restore the files that {where}.ca_file and {where}.url name",
    "NOT_ALLOWED": "correct the virtual host in {where}.url, or give the user access to it",
    "NOT_FOUND - no queue": "create it, or correct {where}.queue; logmq does not create it",
    "NOT_FOUND - no exchange": "create it, or correct its name; logmq does not create it",
    "CERTIFICATE_VERIFY_FAILED": "renew the server's certificate, or set {where}.ca_file",
}

# logmq reports every failure itself, so pika's own log is turned off.
logging.getLogger("pika").setLevel(logging.CRITICAL + 1)


class Link:
    """A connection and its channel. When either ends, the owner must make a new Link.

    `on_open`, `on_end`, `on_alarm` and the actions passed to `call` run on the link's thread.
    `where` names the section of the settings, for use in messages.
    """

    def __init__(
        self,
        url: str,
        ca_file: str,
        where: str,
        on_open: Callable[[Channel], None],
        on_end: Callable[[], None] = lambda: None,
        on_alarm: Callable[[], None] = lambda: None,
    ) -> None:
        self.name = f"RabbitMQ at {mask_url(url)}"
        self._where = where
        self._on_open = on_open
        self._on_end = on_end
        self._on_alarm = on_alarm
        self._channel: Channel | None = None
        # This says why the link has ended, or is about to end.
        self.cause = ""
        # If RabbitMQ closed the channel, this is its reply code.
        self.code = 0
        # While an alarm blocks the connection, this is the reason that RabbitMQ gave.
        self.alarm = ""
        self._bug: BaseException | None = None
        self._has_ended = threading.Event()
        self._loop = IOLoop()
        threading.Thread(target=self._run, args=(url, ca_file), daemon=True).start()

    def has_ended(self, wait: float = 0) -> bool:
        """Returns whether the link has ended. Raises the error that crashed its thread, if any."""
        ended = self._has_ended.wait(wait)
        if self._bug:
            raise self._bug
        return ended

    def error(self) -> OutageError:
        """Returns the error that explains why the link ended."""
        cause = f"{self.name}: {self.cause}"
        for fragment, remedy in _REMEDIES.items():
            if fragment in self.cause:
                return NeedsPersonError(cause.rstrip("."), remedy.format(where=self._where))
        return OutageError(cause)

    def call(self, action: Callable[[Channel], object]) -> None:
        """Runs `action` on the link's thread, or skips it if the channel is not open by then."""

        def if_open() -> None:
            if self._channel and self._channel.is_open:
                action(self._channel)

        self._loop.add_callback_threadsafe(if_open)

    def close(self, cause: str = "closed") -> None:
        """Closes the connection, after the actions already passed to `call` have run."""
        self._loop.add_callback_threadsafe(lambda: self._close(cause))

    def _run(self, url: str, ca_file: str) -> None:
        try:
            if self._connect(url, ca_file):
                self._loop.start()
            self._loop.close()
        except BaseException as error:
            self._bug = error
            self.cause = self.cause or describe(error)
        self._has_ended.set()
        self._on_end()

    def _connect(self, url: str, ca_file: str) -> bool:
        try:
            parameters = _parameters(url, ca_file)
        except OSError as error:
            self.cause = f"cannot load its TLS settings: {describe(error)}"
            return False
        connection = pika.SelectConnection(
            parameters,
            on_open_callback=self._open_channel,
            on_open_error_callback=self._end,
            on_close_callback=self._end,
            custom_ioloop=self._loop,
        )
        self._connection = connection
        connection.add_on_connection_blocked_callback(self._note_alarm)
        connection.add_on_connection_unblocked_callback(self._note_alarm)
        self._loop.call_later(_CONNECT_TIMEOUT, self._check_open)
        return True

    def _note_alarm(self, _: object, frame: Any) -> None:
        is_blocked = isinstance(frame.method, pika.spec.Connection.Blocked)
        self.alarm = (frame.method.reason or "no reason given") if is_blocked else ""
        self._on_alarm()

    def _open_channel(self, _: object) -> None:
        def opened(channel: Channel) -> None:
            self._channel = channel
            self._on_open(channel)

        self._connection.channel(on_open_callback=opened).add_on_close_callback(self._lose_channel)

    def _check_open(self) -> None:
        """Gives up if the channel is not open yet. pika's timeouts do not cover the name lookup."""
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
        self._loop.stop()


class _Credentials(pika.PlainCredentials):
    """Signs in by the first of the URL's mechanisms that the server offers."""

    def __init__(self, address: AmqpAddress) -> None:
        super().__init__(address.user, address.password)
        self._mechanisms = address.mechanisms

    def response_for(self, start: Any) -> tuple[str | None, bytes | None]:
        offered = os.fsdecode(start.mechanisms).split()
        match next((name for name in self._mechanisms if name in offered), None):
            case "PLAIN":
                return super().response_for(start)
            case "EXTERNAL":
                return "EXTERNAL", b""
            case "AMQPLAIN":
                pieces: list[bytes] = []
                data.encode_table(pieces, {"LOGIN": self.username, "PASSWORD": self.password})
                return "AMQPLAIN", b"".join(pieces[1:])  # AMQPLAIN omits the table's length.
        return None, None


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
        _Credentials(address),
        heartbeat=_HEARTBEAT,
        socket_timeout=_CONNECT_TIMEOUT / 2,
        client_properties={"connection_name": "logmq"},
        **options,
    )


def _root_cause(error: Any) -> str:
    """Returns the text of the innermost error, which pika wraps in several of its own."""
    while not isinstance(error, str | OSError):
        if isinstance(error, exceptions.AuthenticationError):
            return "could not negotiate a way to sign in"
        if text := getattr(error, "reply_text", None):
            return str(text)
        wrapped = getattr(error, "exceptions", None) or [getattr(error, "exception", None)]
        inner = wrapped[-1] or (error.args[0] if error.args else None)
        if not isinstance(inner, str | BaseException):
            return first_line(error)
        error = inner
    return str(error)
