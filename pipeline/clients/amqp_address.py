"""The form of a RabbitMQ URL."""

import re
import ssl
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec import Struct

from pipeline.common.addresses import ENCODE_HINT
from pipeline.common.section import require, require_extra
from pipeline.common.tls import check_ca_file, client_context
from pipeline.errors import SettingsError

MAX_NAME_BYTES = 255  # of a queue, an exchange or a routing key
_MECHANISMS = ("PLAIN", "AMQPLAIN", "EXTERNAL")


class AmqpAddress(Struct, frozen=True):
    host: str
    port: int
    vhost: str
    user: str
    password: str
    tls: bool
    options: dict[str, str]  # As in Go's client, one that logmq does not know is ignored.
    mechanisms: tuple[str, ...]  # for signing in, the preferred first

    def tls_context(self, ca_file: str) -> ssl.SSLContext:
        context = client_context(self.options.get("cacertfile") or ca_file)
        if certificate := self.options.get("certfile"):
            context.load_cert_chain(certificate, self.options.get("keyfile"), password="")
        return context


def amqp_address(url: str) -> AmqpAddress:
    """Raises ValueError for a URL that is not valid."""
    parts = urlsplit(url)
    options = parse_qsl(parts.query)
    asked = [value.upper() for key, value in options if key == "auth_mechanism"]
    # These are signs of a password that was not encoded, whose start would be taken for the host.
    is_cut = (
        "@" in parts.path or parts.fragment or re.search(r"(^|&)(?!\w+file=)[^&]*@", parts.query)
    )
    if not re.match("(?i)amqps?://", url) or is_cut or not set(asked) <= set(_MECHANISMS):
        raise ValueError("malformed")
    tls = parts.scheme == "amqps"
    return AmqpAddress(
        host=(parts.hostname or "localhost").encode("idna").decode(),
        port=parts.port or (5671 if tls else 5672),
        vhost=unquote(parts.path[1:]) or "/",
        user=unquote(parts.username or "guest"),
        password=unquote("guest" if parts.password is None else parts.password),
        tls=tls,
        options=dict(options),
        mechanisms=tuple(asked or ["PLAIN"]),
    )


def check_amqp(url: str, ca_file: str, where: str) -> None:
    try:
        address = amqp_address(url)
        if address.tls:
            address.tls_context("")
    except OSError as error:
        problem = f"cannot load a file that its options name: {error.strerror}"
        raise SettingsError(f"{where}.url: {problem}") from None
    except ValueError:
        raise SettingsError(
            f"{where}.url: expected amqp[s]://user:password@host:port/vhost; {ENCODE_HINT}; "
            f"auth_mechanism may be {', '.join(_MECHANISMS).lower()}"
        ) from None
    if ca_file:
        require(address.tls, f"{where}.ca_file needs an amqps:// URL")
        check_ca_file(ca_file, f"{where}.ca_file")
    require_extra("rabbitmq", "pika", f"{where}.url: RabbitMQ")


def check_amqp_name(name: str, where: str) -> None:
    require(len(name.encode()) <= MAX_NAME_BYTES, f"{where}: is longer than {MAX_NAME_BYTES} bytes")
