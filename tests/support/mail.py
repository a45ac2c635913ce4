"""An SMTP server on loopback."""

import email
import email.policy
import hmac
import logging
import warnings

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.waiting import spare_port

logging.getLogger("mail.log").setLevel(logging.CRITICAL)


class MailServer:
    """`answer` is its reply to a mail, and `refusals` to a recipient."""

    def __init__(self, *, login=None, tls=None, starttls=None, without=()):
        self.answer = "250 OK"
        self.refusals = {}
        self.port = spare_port()
        self.mails = []
        self.recipients = []
        self.logins = []
        self.greetings = []
        self.raw = []
        self._login = login
        options = {"ssl_context": tls, "tls_context": starttls, "require_starttls": bool(starttls)}
        if login:
            options |= {"authenticator": self._authenticate, "auth_require_tls": False}
        self._server = Controller(
            self, "127.0.0.1", self.port, auth_exclude_mechanism=without, **options
        )
        with warnings.catch_warnings(action="ignore"):
            self._server.start()

    def _authenticate(self, _server, _session, _envelope, _mechanism, given):
        self.logins.append(tuple(part.decode() for part in given))
        return AuthResult(success=self.logins[-1] == self._login, handled=False)

    async def auth_CRAM__MD5(self, server, _words):
        user, _, digest = (await server.challenge_auth(b"<1@x>")).decode().rpartition(" ")
        right = hmac.new(self._login[1].encode(), b"<1@x>", "md5").hexdigest()
        return AuthResult(success=(user, digest) == (self._login[0], right), handled=False)

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        envelope.rcpt_tos += [] if address in self.refusals else [address]
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, _server, session, envelope):
        if self.answer.startswith("250"):
            self.greetings.append(session.host_name)
            self.raw.append(envelope.content)
            self.recipients.append(envelope.rcpt_tos)
            self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.SMTP))
        return self.answer

    def close(self):
        self._server.stop()
