"""An email sink's settings."""

import re
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes, urlsplit

from msgspec import field

from pipeline.common.addresses import ENCODE_HINT, is_host_and_port, mask_url
from pipeline.common.section import MASK, Timeout, require
from pipeline.common.tls import check_ca_file
from pipeline.events.messages import DIGEST_DEFAULTS, NOTIFICATION_DEFAULTS
from pipeline.sinks.interface import Advice, SinkSettings, Sizing, Transport

_SIZING = Sizing(
    "smtp",
    rate=300,
    threads=4,
    # The transport remembers who already has a mail, so that a retry goes only to the others.
    one_process=True,
    when_slow=Advice("topics", "give it fewer topics or tenants"),
)
_URL = re.compile(r"(?i:smtps?)://(?:[^/?#:\s]+:[^/?#\s]+@)?([^/?#@]*)/?")
_ADDRESS = r"[\w!#$%&'*+/=?^`{|}~-]+(?:\.[\w!#$%&'*+/=?^`{|}~-]+)*@[\w-]+(?:\.[\w-]+)*"
_MAILBOX = re.compile(rf'(?a:({_ADDRESS}))|(".*"|[^<>]*?) *<(?a:({_ADDRESS}))>')
_MAX_RECIPIENTS = 100  # RFC 5321 requires every server to accept this many.


class EmailSettings(SinkSettings, frozen=True, tag="email"):
    PATHS = ("ca_file",)

    url: str = ""
    url_file: str = ""
    ca_file: str = ""
    sender: str = field(default="", name="from")
    to: tuple[str, ...] = ()
    timeout: Timeout = 30  # A mail takes many round trips, and a server may scan it.

    @classmethod
    def defaults(cls, table: Mapping[str, object]) -> Mapping[str, object]:
        return NOTIFICATION_DEFAULTS | DIGEST_DEFAULTS

    @property
    def is_for_people(self) -> bool:
        return True

    def validate(self, where: str) -> None:
        super().validate(where)
        self.require_single_events(where)
        match = _URL.fullmatch(self.url)
        require(
            match and is_host_and_port(match[1]),
            f"{where}.url: expected smtp:// or smtps://, then host:port, with or without "
            f"user:password@ before it; {ENCODE_HINT}",
        )
        expected = "expected an address in ASCII, such as ops@example.com or Ops <ops@example.com>"
        require(mailbox(self.sender), f"{where}.from: {expected}")
        require(0 < len(self.to) <= _MAX_RECIPIENTS, f"{where}.to: list 1 to 100 addresses")
        for index, text in enumerate(self.to):
            require(mailbox(text), f"{where}.to[{index}]: {expected}")
        if self.ca_file:
            check_ca_file(self.ca_file, f"{where}.ca_file")

    def masks(self) -> dict[str, object]:
        return {"url": mask_url(self.url).replace("@", f":{MASK}@")}

    def sizing(self) -> Sizing:
        return _SIZING

    def open(self, requests: int) -> Transport:
        from pipeline.sinks.email.session import Server
        from pipeline.sinks.email.transport import EmailTransport

        sender, *to = (found for text in (self.sender, *self.to) if (found := mailbox(text)))
        login, _, address = self.url.partition("://")[2].rpartition("@")
        user, _, password = map(unquote_to_bytes, login.partition(":"))
        parts = urlsplit(f"//{address}")
        is_tls = self.url.lower().startswith("smtps")
        host = parts.hostname or ""
        port = parts.port or (465 if is_tls else 25)
        server = Server(
            host, port, is_tls=is_tls, ca_file=self.ca_file, user=user, password=password
        )
        return EmailTransport(server, sender, to, threads=requests, timeout=self.timeout)


def mailbox(text: str) -> tuple[str, str] | None:
    """Parses "ops@example.com" or "Ops <ops@example.com>" into a display name and an address.

    The name may be empty. Returns None if the text has neither form.
    """
    match = _MAILBOX.fullmatch(text) if text.isprintable() else None
    if not match:
        return None
    name = (match[2] or "").strip()
    if quoted := re.fullmatch(r'"((?:[^"\\]|\\.)*)"', name):
        name = re.sub(r"\\(.)", r"\1", quoted[1])
    return name, match[1] or match[3]
