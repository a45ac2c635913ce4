"""Opens an SMTP session: the connection, the greeting, TLS and the login."""

import base64
import contextlib
import functools
import hmac
import re
import smtplib
import socket
import ssl

from pipeline.common.addresses import is_loopback
from pipeline.common.section import MASK
from pipeline.common.threads import within
from pipeline.common.tls import client_context
from pipeline.sinks.threaded import Send

_NO_TLS = (
    "the server offers no STARTTLS, and logmq will not send the password unencrypted; "
    "use smtps:// or another port"
)
_MECHANISMS = ("PLAIN", "LOGIN", "CRAM-MD5")
_READY = 220
_AUTH_SUCCEEDED = 235
_AUTH_CONTINUE = 334
_ALREADY_AUTHENTICATED = 503
_MAX_COMMAND_LENGTH = 510
_LOOKUP_TIMEOUT = 2.0


class Server:
    """An SMTP server's address, TLS settings and login.

    The user and the password are bytes, since they need not be ASCII.
    """

    def __init__(
        self, host: str, port: int, *, is_tls: bool, ca_file: str, user: bytes, password: bytes
    ) -> None:
        self.host = host
        self.port = port
        self.is_tls = is_tls
        self.user = user
        self.password = password
        self.plain_login = b"\0%b\0%b" % (user, password)
        self.tls = client_context(ca_file)
        # A relay on loopback presents the certificate of its public name, or a self-signed one, so
        # the name would never match.
        self.tls.check_hostname = not is_loopback(host)
        # On loopback, logmq would send the mail without TLS too. So unless the settings ask for
        # TLS, STARTTLS is optional there and the certificate is not verified.
        self.needs_tls = bool(is_tls or ca_file or not is_loopback(host))
        if not self.needs_tls:
            self.tls.verify_mode = ssl.CERT_NONE

    def without_secrets(self, reply: bytes) -> bytes:
        """Masks the password in a reply, since a server may echo a line that it rejects."""
        if self.password:
            for secret in (
                *map(base64.b64encode, (self.plain_login, self.password)),
                self.password,
            ):
                reply = reply.replace(secret, MASK.encode())
        return reply


class Session(smtplib.SMTP):
    """An SMTP connection that gives its current socket to `send`, so a deadline can abort it."""

    def __init__(self, server: Server, send: Send, timeout: float) -> None:
        super().__init__(local_hostname=_fully_qualified_name(), timeout=timeout)
        self._server = server
        self._send = send
        self._host = server.host.rstrip(".")

    def begin(self) -> None:
        """Connects, says EHLO, starts TLS if it is offered, and logs in if there is a user."""
        server = self._server
        code, text = self.connect(server.host, server.port)
        if code != _READY:
            raise smtplib.SMTPConnectError(code, text)
        self.ehlo_or_helo_if_needed()
        if not server.is_tls and self.has_extn("starttls"):
            try:
                self.starttls(context=server.tls)
            except smtplib.SMTPResponseException:
                if server.needs_tls:
                    raise
            self.ehlo_or_helo_if_needed()
        if server.user:
            if not (isinstance(self.sock, ssl.SSLSocket) or is_loopback(server.host)):
                raise smtplib.SMTPException(_NO_TLS)
            self._log_in()

    def getreply(self) -> tuple[int, bytes]:
        self._send.set_socket(self.sock)
        return super().getreply()

    def _get_socket(self, host: str, port: int, timeout: float) -> socket.socket:
        sock = socket.create_connection((host, port), timeout)
        # RFC 5321 4.1.4 requires EHLO to give a fully qualified name, or else the client's address
        # in brackets.
        address = sock.getsockname()[0].partition("%")[0]
        literal = f"[IPv6:{address}]" if ":" in address else f"[{address}]"
        self.local_hostname = self.local_hostname or literal
        if not self._server.is_tls:
            return sock
        return self._server.tls.wrap_socket(sock, server_hostname=self._host)

    def _log_in(self) -> None:
        """Logs in, in place of smtplib's `login`, which takes only ASCII.

        Each mechanism is tried until one works, since a server may offer one that fails for this
        user.
        """
        offered = self.esmtp_features.get("auth", "").upper().split()
        if not (mechanisms := [name for name in _MECHANISMS if name in offered]):
            offers = f"only {', '.join(offered)}" if offered else "no login"
            raise smtplib.SMTPException(
                f"the server offers {offers}, so logmq cannot log in as the URL's user"
            )
        refusals = []
        for mechanism in mechanisms:
            code, text = self._authenticate(mechanism)
            if code in (_AUTH_SUCCEEDED, _ALREADY_AUTHENTICATED):
                return
            refusals.append((code, text))
            if code < 500:
                break
        raise smtplib.SMTPAuthenticationError(*refusals[0])

    def _authenticate(self, mechanism: str) -> tuple[int, bytes]:
        server = self._server
        command = f"AUTH {mechanism}"
        answers = [server.plain_login] if mechanism == "PLAIN" else [server.user, server.password]
        with_login = f"{command} {base64.b64encode(server.plain_login).decode()}"
        can_send_at_once = mechanism == "PLAIN" and len(with_login) <= _MAX_COMMAND_LENGTH
        code, text = self.docmd(with_login if can_send_at_once else command)
        if mechanism == "CRAM-MD5" and code == _AUTH_CONTINUE:
            digest = hmac.new(server.password, base64.b64decode(text), "md5").hexdigest()
            answers = [b"%b %b" % (server.user, digest.encode())]
        for answer in answers:
            if code == _AUTH_CONTINUE:
                code, text = self.docmd(base64.b64encode(answer).decode())
        return code, text


@functools.cache
def _fully_qualified_name() -> str:
    """Returns this host's fully qualified name, or "" if it has none.

    The lookup has a timeout, since it hangs when DNS does.
    """
    name = socket.gethostname()
    if "." not in name:
        with contextlib.suppress(TimeoutError, UnicodeError):
            name = within(_LOOKUP_TIMEOUT, socket.getfqdn)
    is_qualified = re.fullmatch(r"([a-z0-9-]+\.)+[a-z][a-z0-9-]*", name.lower())
    return (
        name if is_qualified and not re.search(r"^localhost\.|\.(localdomain|arpa)$", name) else ""
    )
