"""Sends each event, or each digest, as a plain-text mail, on a connection of its own."""

import contextlib
import email.policy
import smtplib
import ssl
from collections import OrderedDict
from email.message import EmailMessage
from email.utils import formataddr, formatdate

from pipeline.common.text import clipped
from pipeline.errors import first_line
from pipeline.events.digest import describe, message_id
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.email.session import Server, Session
from pipeline.sinks.interface import MAX_SHOWN_REPLY_BYTES, TIMED_OUT
from pipeline.sinks.threaded import Send, ThreadedTransport

# A mailbox is a display name and an address, as `formataddr` takes them.
Mailbox = tuple[str, str]
_POLICY = email.policy.SMTP.clone(cte_type="7bit")
_BUSY = 421
_TOO_LARGE = 552
_MAX_PARTLY_DELIVERED = 10_000


class EmailTransport(ThreadedTransport[Send]):
    def __init__(
        self, server: Server, sender: Mailbox, to: list[Mailbox], threads: int, timeout: float
    ) -> None:
        super().__init__(Send, threads, timeout)
        self._server = server
        self._sender = sender[1]
        self._to = list(dict.fromkeys(address for _, address in to))
        # The address headers are written here, since EmailMessage corrupts them when it folds long
        # lines: it drops the quotes around a long name, and encodes the commas between addresses.
        recipients = ",\r\n ".join(map(formataddr, to))
        self._address_headers = f"From: {formataddr(sender)}\r\nTo: {recipients}\r\n".encode()
        # While some recipients have yet to accept a mail, this holds those who already have it.
        self._delivered_to_by_mail_id: OrderedDict[str, set[str]] = OrderedDict()

    def _send(self, send: Send) -> Result:
        try:
            with contextlib.closing(Session(self._server, send, self._timeout)) as session:
                session.begin()
                result = self._mail(session, send.batch)
                # The result is already known, so QUIT does not wait for a reply and may fail.
                with contextlib.suppress(OSError):
                    session.putcmd("quit")
                return result
        except smtplib.SMTPResponseException as error:
            is_about_the_mail = isinstance(error, smtplib.SMTPDataError)
            return self._refusal(error.smtp_code, error.smtp_error, is_about_the_mail)
        except ssl.SSLError as error:
            is_not_tls = error.reason == "WRONG_VERSION_NUMBER"
            hint = "; that port does not seem to speak TLS, so try smtp://" if is_not_tls else ""
            return Result(Outcome.FAILED, first_line(error) + hint)
        except OSError as error:
            is_timeout = isinstance(error, TimeoutError) or isinstance(
                error.__context__, TimeoutError
            )
            return TIMED_OUT if is_timeout else Result(Outcome.FAILED, first_line(error))

    def _mail(self, session: Session, batch: list[Event]) -> Result:
        """Sends the mail to the recipients who do not have it yet.

        If the server refuses one recipient, the others still get the mail. A temporary refusal
        fails the send, so that it is retried for that recipient. A permanent refusal fails the send
        only if nobody has got the mail.
        """
        mail_id = message_id(batch)
        delivered_to = self._delivered_to_by_mail_id.get(mail_id, set())
        to = [address for address in self._to if address not in delivered_to]
        try:
            refused = session.sendmail(self._sender, to, self._compose(batch))
        except smtplib.SMTPRecipientsRefused as error:
            refused = error.recipients
            to = []
        delivered_to |= set(to) - refused.keys()
        self._delivered_to_by_mail_id.pop(mail_id, None)
        if not refused:
            return Result(Outcome.ACCEPTED, "mailed")
        # A temporary refusal is picked over a permanent one.
        address, (code, server_text) = min(
            refused.items(), key=lambda item: _is_permanent(*item[1])
        )
        failure = self._refusal(
            code, f"{address}: ".encode() + server_text, is_about_the_mail=False
        )
        if _is_permanent(code, server_text) and delivered_to:
            return Result(Outcome.ACCEPTED, f"mailed to the others; {failure.reply}")
        if delivered_to:
            self._remember(mail_id, delivered_to)
        return failure

    def _remember(self, mail_id: str, delivered_to: set[str]) -> None:
        """Notes who has a mail, and makes room by forgetting the mail that was tried longest ago.

        A transport is not told when an event is dead-lettered or dropped, so such an event is
        forgotten only in this way.
        """
        self._delivered_to_by_mail_id[mail_id] = delivered_to
        if len(self._delivered_to_by_mail_id) > _MAX_PARTLY_DELIVERED:
            self._delivered_to_by_mail_id.popitem(last=False)

    def _compose(self, batch: list[Event]) -> bytes:
        message = describe(batch)
        mail = EmailMessage(_POLICY)
        # The email package would decode "=?" as an encoded word, and a tenant's text could use that
        # to put a line break into the header.
        mail["Subject"] = f"[logmq] {message.title()}".replace("=?", "= ?")
        mail["Date"] = formatdate(usegmt=True)
        mail["Message-ID"] = f"<{message_id(batch)}@{self._sender.rpartition('@')[2]}>"
        mail["Auto-Submitted"] = "auto-generated"
        lines = [f"{message.title()}.", "", *message.lines()]
        if link := message.link():
            lines.append(f"In the console: {link}")
        mail.set_content("\n".join(lines))
        return self._address_headers + mail.as_bytes()

    def _refusal(self, code: int, server_text: bytes | str, is_about_the_mail: bool) -> Result:
        masked = self._server.without_secrets(
            server_text.encode() if isinstance(server_text, str) else server_text
        )
        text = " ".join(masked.decode(errors="replace").split())
        reply = f"SMTP {code}: {clipped(text, MAX_SHOWN_REPLY_BYTES)}"
        if is_about_the_mail and code >= 500:
            return Result(Outcome.TOO_LARGE if code == _TOO_LARGE else Outcome.REFUSED, reply)
        return Result(Outcome.FAILED, reply, is_overload=code == _BUSY)


def _is_permanent(code: int, server_text: bytes) -> bool:
    """Returns whether a retry would be refused too.

    A 552 for too many recipients is temporary: RFC 5321 4.5.3.1.10 says to treat it as 452.
    """
    return code >= 500 and not (code == _TOO_LARGE and b"recipients" in server_text.lower())
