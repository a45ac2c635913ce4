"""Sends each event as a plain-text mail, on a connection of its own."""

import base64
import contextlib
import email.policy
import smtplib
import socket
import ssl
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate
from typing import Any
from urllib.parse import unquote, urlsplit

from pipeline.common.addresses import is_loopback
from pipeline.common.section import MASK
from pipeline.common.text import clipped
from pipeline.common.tls import client_context
from pipeline.errors import first_line
from pipeline.events.messages import Message
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.interface import REPLY_SHOWN, TIMED_OUT
from pipeline.sinks.threaded import Send, ThreadedTransport

Mailbox = tuple[str, str]  # a name and an address
_POLICY = email.policy.SMTP.clone(cte_type="7bit")
_NO_TLS = "the server offers no STARTTLS, so it gets no password; use smtps:// or another port"
_BUSY, _TOO_LARGE = 421, 552
_REMEMBERED = 10_000


class _Client(smtplib.SMTP):
    """It shows each of its sockets to the send, whose deadline shuts them."""

    def __init__(self, send: Send, host: str, tls: Any, timeout: float) -> None:
        super().__init__(local_hostname=socket.gethostname(), timeout=timeout)
        self._send, self._host, self._tls = send, host, tls

    def _get_socket(self, host: str, port: int, timeout: float) -> socket.socket:
        sock = socket.create_connection((host, port), timeout)
        return self._tls.wrap_socket(sock, server_hostname=host) if self._tls else sock

    def getreply(self) -> tuple[int, bytes]:
        self._send.use(self.sock)
        return super().getreply()


class EmailTransport(ThreadedTransport[Send]):
    def __init__(
        self,
        url: str,
        ca_file: str,
        sender: Mailbox,
        to: list[Mailbox],
        threads: int,
        timeout: float,
    ) -> None:
        super().__init__(Send, threads, timeout)
        parts = urlsplit(url)
        self._host, self._is_tls = parts.hostname or "", parts.scheme == "smtps"
        self._port = parts.port or (465 if self._is_tls else 25)
        self._user, self._password = unquote(parts.username or ""), unquote(parts.password or "")
        self._tls, self._sender, self._to = client_context(ca_file), sender, to
        # By event, the recipients that have it, while others are still to get it.
        self._reached: dict[str, set[str]] = {}

    def _send(self, send: Send) -> Result:
        client = _Client(send, self._host, self._tls if self._is_tls else None, self._timeout)
        try:
            with contextlib.closing(client):
                self._greet(client)
                result = self._mail(client, send.batch[0])
                with contextlib.suppress(OSError):  # The mail stands, so this waits for no answer.
                    client.putcmd("quit")
                return result
        except smtplib.SMTPResponseException as error:
            is_about_the_mail = isinstance(error, smtplib.SMTPDataError)
            return self._refusal(error.smtp_code, error.smtp_error, is_about_the_mail)
        except ssl.SSLError as error:
            hint = "; that port may want smtp://" * (error.reason == "WRONG_VERSION_NUMBER")
            return Result(Outcome.FAILED, first_line(error) + hint)
        except OSError as error:
            is_late = isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError)
            return TIMED_OUT if is_late else Result(Outcome.FAILED, first_line(error))

    def _greet(self, client: _Client) -> None:
        code, words = client.connect(self._host, self._port)
        if code != 220:
            raise smtplib.SMTPConnectError(code, words)
        client.ehlo_or_helo_if_needed()
        if starts_tls := not self._is_tls and client.has_extn("starttls"):
            client.starttls(context=self._tls)
            client.ehlo_or_helo_if_needed()
        if self._user:
            if not (self._is_tls or starts_tls or is_loopback(self._host)):
                raise smtplib.SMTPException(_NO_TLS)
            self._log_in(client)

    def _log_in(self, client: _Client) -> None:
        if (self._user + self._password).isascii():
            client.login(self._user, self._password)
            return
        # smtplib's own takes only ASCII.
        login = base64.b64encode(f"\0{self._user}\0{self._password}".encode()).decode()
        code, words = client.docmd("AUTH", f"PLAIN {login}")
        if code != 235:
            raise smtplib.SMTPAuthenticationError(code, words)

    def _mail(self, client: _Client, event: Event) -> Result:
        """One recipient's refusal keeps it from no other. If that may pass, it is a failed send."""
        reached = self._reached.get(event.id, set())
        to = [address for _, address in self._to if address not in reached]
        try:
            refused = client.sendmail(self._sender[1], to, self._compose(event))
        except smtplib.SMTPRecipientsRefused as error:
            refused, to = error.recipients, []
        reached |= set(to) - refused.keys()
        self._reached.pop(event.id, None)
        if not refused:
            return Result(Outcome.ACCEPTED, "mailed")
        address, (code, words) = min(refused.items(), key=lambda item: item[1][0])
        failure = self._refusal(code, f"{address}: ".encode() + words, is_about_the_mail=False)
        if code >= 500 and reached:
            return Result(Outcome.ACCEPTED, f"mailed to the others; {failure.reply}")
        if reached and len(self._reached) < _REMEMBERED:
            self._reached[event.id] = reached
        return failure

    def _compose(self, event: Event) -> bytes:
        message, mail = Message(event.id, event.body), EmailMessage(_POLICY)
        mail["From"] = Address(self._sender[0], addr_spec=self._sender[1])
        mail["To"] = [Address(name, addr_spec=address) for name, address in self._to]
        # A header's parser would decode "=?", and could so bring a line break back.
        mail["Subject"] = f"[logmq] {message.title()}".replace("=?", "= ?")
        mail["Date"] = formatdate(usegmt=True)
        mail["Message-ID"] = f"<{event.id}@{self._sender[1].rpartition('@')[2]}>"
        mail["Auto-Submitted"] = "auto-generated"
        mail.set_content("\n".join([f"{message.title()}.", "", *message.lines()]))
        return mail.as_bytes()

    def _refusal(self, code: int, words: bytes | str, is_about_the_mail: bool) -> Result:
        text = words if isinstance(words, str) else words.decode(errors="replace")
        text = " ".join((text.replace(self._password, MASK) if self._password else text).split())
        reply = f"SMTP {code}: {clipped(text, REPLY_SHOWN)}"
        if is_about_the_mail and code >= 500:
            return Result(Outcome.TOO_LARGE if code == _TOO_LARGE else Outcome.REFUSED, reply)
        return Result(Outcome.FAILED, reply, is_overload=code == _BUSY)
