"""Sends each event as a plain-text mail, on a connection of its own."""

import contextlib
import email.policy
import smtplib
import ssl
from email.message import EmailMessage
from email.utils import formataddr, formatdate

from pipeline.common.text import clipped
from pipeline.errors import first_line
from pipeline.events.messages import Message
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.email.session import Server, Session
from pipeline.sinks.interface import MAX_SHOWN_REPLY_BYTES, TIMED_OUT
from pipeline.sinks.threaded import Send, ThreadedTransport

Mailbox = tuple[str, str]  # a name and an address
_POLICY = email.policy.SMTP.clone(cte_type="7bit")
_BUSY = 421
_TOO_LARGE = 552
_REMEMBERED = 10_000


class EmailTransport(ThreadedTransport[Send]):
    def __init__(
        self, server: Server, sender: Mailbox, to: list[Mailbox], threads: int, timeout: float
    ) -> None:
        super().__init__(Send, threads, timeout)
        self._server = server
        self._sender = sender[1]
        self._to = list(dict.fromkeys(address for _, address in to))
        # EmailMessage spoils these when it folds them: it drops the quotes around a long name, and
        # encodes the commas between addresses.
        recipients = ",\r\n ".join(map(formataddr, to))
        self._address_headers = f"From: {formataddr(sender)}\r\nTo: {recipients}\r\n".encode()
        # By event, the recipients that have it, while others are still to get it.
        self._reached: dict[str, set[str]] = {}

    def _send(self, send: Send) -> Result:
        try:
            with contextlib.closing(Session(self._server, send, self._timeout)) as session:
                session.begin()
                result = self._mail(session, send.batch[0])
                with contextlib.suppress(OSError):  # The mail stands, so this waits for no answer.
                    session.putcmd("quit")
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

    def _mail(self, session: Session, event: Event) -> Result:
        """One recipient's refusal keeps it from no other. If that may pass, it is a failed send."""
        reached = self._reached.get(event.id, set())
        to = [address for address in self._to if address not in reached]
        try:
            refused = session.sendmail(self._sender, to, self._compose(event))
        except smtplib.SMTPRecipientsRefused as error:
            refused = error.recipients
            to = []
        reached |= set(to) - refused.keys()
        self._reached.pop(event.id, None)
        if not refused:
            return Result(Outcome.ACCEPTED, "mailed")
        address, (code, words) = min(refused.items(), key=lambda item: _is_final(*item[1]))
        failure = self._refusal(code, f"{address}: ".encode() + words, is_about_the_mail=False)
        if _is_final(code, words) and reached:
            return Result(Outcome.ACCEPTED, f"mailed to the others; {failure.reply}")
        if reached and len(self._reached) < _REMEMBERED:
            self._reached[event.id] = reached
        return failure

    def _compose(self, event: Event) -> bytes:
        message = Message(event.id, event.body)
        mail = EmailMessage(_POLICY)
        # A header's parser would decode "=?", and could so bring a line break back.
        mail["Subject"] = f"[logmq] {message.title()}".replace("=?", "= ?")
        mail["Date"] = formatdate(usegmt=True)
        mail["Message-ID"] = f"<{event.id}@{self._sender.rpartition('@')[2]}>"
        mail["Auto-Submitted"] = "auto-generated"
        mail.set_content("\n".join([f"{message.title()}.", "", *message.lines()]))
        return self._address_headers + mail.as_bytes()

    def _refusal(self, code: int, words: bytes | str, is_about_the_mail: bool) -> Result:
        said = self._server.without_secrets(words.encode() if isinstance(words, str) else words)
        text = " ".join(said.decode(errors="replace").split())
        reply = f"SMTP {code}: {clipped(text, MAX_SHOWN_REPLY_BYTES)}"
        if is_about_the_mail and code >= 500:
            return Result(Outcome.TOO_LARGE if code == _TOO_LARGE else Outcome.REFUSED, reply)
        return Result(Outcome.FAILED, reply, is_overload=code == _BUSY)


def _is_final(code: int, words: bytes) -> bool:
    """RFC 5321 4.5.3.1.10 says to take 552 for too many recipients as if it were 452."""
    return code >= 500 and not (code == _TOO_LARGE and b"recipients" in words.lower())
