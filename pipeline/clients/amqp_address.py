"""Parses and checks RabbitMQ URLs."""

import re
import ssl
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec import Struct

from pipeline.common.addresses import ENCODE_HINT
from pipeline.common.section import require, require_extra
from pipeline.common.tls import check_ca_file, client_context
from pipeline.errors import SettingsError

# AMQP limits the name of a queue or an exchange, and a routing key, to this length.
MAX_NAME_BYTES = 255
_MECHANISMS = ("PLAIN", "AMQPLAIN", "EXTERNAL")


class AmqpAddress(Struct, frozen=True):
    host: str
    port: int
    vhost: str
    user: str
    password: str
    tls: bool
    # These come from the URL's query. An unknown option is ignored, as in Go's client.
    options: dict[str, str]
    # These are the SASL mechanisms to sign in with, in order of preference.
    mechanisms: tuple[str, ...]

    def tls_context(self, ca_file: str) -> ssl.SSLContext:
        context = client_context(self.options.get("cacertfile") or ca_file)
        if certificate := self.options.get("certfile"):
            context.load_cert_chain(certificate, self.options.get("keyfile"), password="")
        return context


def amqp_address(url: str) -> AmqpAddress:
    """Parses a URL. Raises ValueError if it is not valid."""
    parts = urlsplit(url)
    options = parse_qsl(parts.query)
    asked = [value.upper() for key, value in options if key == "auth_mechanism"]
    # If a password holds an unencoded / ? or #, the URL is split there, and the start of the login
    # is taken for the host. A stray @ or a fragment gives that away.
    has_unencoded_password = (
        "@" in parts.path or parts.fragment or re.search(r"(^|&)(?!\w+file=)[^&]*@", parts.query)
    )
    if (
        not re.match("(?i)amqps?://", url)
        or has_unencoded_password
        or not set(asked) <= set(_MECHANISMS)
    ):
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
