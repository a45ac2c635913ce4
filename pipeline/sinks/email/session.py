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

_NO_TLS = "the server offers no STARTTLS, so it gets no password; use smtps:// or another port"
_MECHANISMS = ("PLAIN", "LOGIN", "CRAM-MD5")
_READY = 220
_SIGNED_IN = 235
_GO_ON = 334
_ALREADY_SIGNED_IN = 503
_LONGEST_COMMAND = 510
_LOOKUP_TIMEOUT = 2.0


class Server:
    """The user and the password are bytes, since they need not be ASCII."""

    def __init__(
        self, host: str, port: int, is_tls: bool, ca_file: str, user: bytes, password: bytes
    ) -> None:
        self.host = host
        self.port = port
        self.is_tls = is_tls
        self.user = user
        self.password = password
        self.plain_login = b"\0%b\0%b" % (user, password)
        self.tls = client_context(ca_file)
        # A relay on this host shows its public name's certificate, or one that it signed itself.
        self.tls.check_hostname = not is_loopback(host)
        # Loopback would get the mail in the clear too, so TLS that nobody asked for proves nothing.
        self.needs_tls = bool(is_tls or ca_file or not is_loopback(host))
        if not self.needs_tls:
            self.tls.verify_mode = ssl.CERT_NONE

    def without_secrets(self, reply: bytes) -> bytes:
        """A server may repeat a line that it does not understand."""
        if self.password:
            for secret in (
                *map(base64.b64encode, (self.plain_login, self.password)),
                self.password,
            ):
                reply = reply.replace(secret, MASK.encode())
        return reply


class Session(smtplib.SMTP):
    """It shows each of its sockets to the send, whose deadline shuts them."""

    def __init__(self, server: Server, send: Send, timeout: float) -> None:
        super().__init__(local_hostname=_full_name(), timeout=timeout)
        self._server = server
        self._send = send
        self._host = server.host.rstrip(".")

    def begin(self) -> None:
        server = self._server
        code, words = self.connect(server.host, server.port)
        if code != _READY:
            raise smtplib.SMTPConnectError(code, words)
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
        # RFC 5321 4.1.4 wants a full name in EHLO, or else this end's address in brackets.
        address = sock.getsockname()[0].partition("%")[0]
        literal = f"[IPv6:{address}]" if ":" in address else f"[{address}]"
        self.local_hostname = self.local_hostname or literal
        if not self._server.is_tls:
            return sock
        return self._server.tls.wrap_socket(sock, server_hostname=self._host)

    def _log_in(self) -> None:
        """smtplib's own takes only ASCII. A server may offer a mechanism that fails for a user."""
        offered = self.esmtp_features.get("auth", "").upper().split()
        if not (mechanisms := [name for name in _MECHANISMS if name in offered]):
            offers = f"only {', '.join(offered)}" if offered else "no login"
            raise smtplib.SMTPException(f"the server offers {offers}, so the URL's user is no use")
        refusals = []
        for mechanism in mechanisms:
            code, words = self._authenticate(mechanism)
            if code in (_SIGNED_IN, _ALREADY_SIGNED_IN):
                return
            refusals.append((code, words))
            if code < 500:
                break
        raise smtplib.SMTPAuthenticationError(*refusals[0])

    def _authenticate(self, mechanism: str) -> tuple[int, bytes]:
        server = self._server
        command = f"AUTH {mechanism}"
        answers = [server.plain_login] if mechanism == "PLAIN" else [server.user, server.password]
        whole = f"{command} {base64.b64encode(server.plain_login).decode()}"
        fits = mechanism == "PLAIN" and len(whole) <= _LONGEST_COMMAND
        code, words = self.docmd(whole if fits else command)
        if mechanism == "CRAM-MD5" and code == _GO_ON:
            digest = hmac.new(server.password, base64.b64decode(words), "md5").hexdigest()
            answers = [b"%b %b" % (server.user, digest.encode())]
        for answer in answers:
            if code == _GO_ON:
                code, words = self.docmd(base64.b64encode(answer).decode())
        return code, words


@functools.cache
def _full_name() -> str:
    """This host's, or empty if it has none. The lookup may hang where DNS does."""
    name = socket.gethostname()
    if "." not in name:
        with contextlib.suppress(TimeoutError, UnicodeError):
            name = within(_LOOKUP_TIMEOUT, socket.getfqdn)
    is_full = re.fullmatch(r"([a-z0-9-]+\.)+[a-z][a-z0-9-]*", name.lower())
    return name if is_full and not re.search(r"^localhost\.|\.(localdomain|arpa)$", name) else ""
