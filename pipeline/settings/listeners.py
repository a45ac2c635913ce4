"""The sections [intake], [api] and [metrics]."""

import re
import ssl

from pipeline.common.addresses import host_and_port, is_host_and_port, is_loopback
from pipeline.common.section import MASK, Count, Section, Timeout, require
from pipeline.common.tls import check_ca_file, trust
from pipeline.errors import SettingsError


class IntakeSettings(Section, frozen=True):
    PATHS = ("tls_cert", "tls_key", "tls_client_ca")

    tcp: str = ""
    http: str = ""
    max_connections: Count = 1000
    window: Count = 10000
    max_backlog: Count = 1_000_000
    flow_control: bool = True
    stall_timeout: Timeout = 30
    token: str = ""
    token_file: str = ""
    tls_cert: str = ""
    tls_key: str = ""
    tls_client_ca: str = ""
    plaintext: bool = False

    def validate(self, where: str) -> None:
        require(
            self.tls_cert or not self.tls_client_ca, "intake.tls_client_ca needs tls_cert, tls_key"
        )
        self.tls_context()
        if self.tcp:
            host, _ = host_and_port(self.tcp, "intake.tcp")
            require(
                is_loopback(host) or self.tls_client_ca,
                "intake.tcp: off loopback it needs client certificates (intake.tls_client_ca)",
            )
        if self.http:
            host, _ = host_and_port(self.http, "intake.http")
            require(
                is_loopback(host) or self.tls_client_ca or self.token,
                "intake.http: off loopback it needs intake.token or intake.tls_client_ca",
            )
            _require_tls("intake", "http", self.http, self)

    def masks(self) -> dict[str, object]:
        return {"token": self.token and MASK}

    def tls_context(self) -> ssl.SSLContext | None:
        context = _server_context("intake", self.tls_cert, self.tls_key)
        if context and self.tls_client_ca:
            check_ca_file(self.tls_client_ca, "intake.tls_client_ca")
            trust(context, self.tls_client_ca)
        return context


class ApiSettings(Section, frozen=True):
    PATHS = ("tls_cert", "tls_key")

    listen: str = ""
    token: str = ""
    token_file: str = ""
    read_token: str = ""
    read_token_file: str = ""
    public_url: str = ""
    tls_cert: str = ""
    tls_key: str = ""
    plaintext: bool = False

    def validate(self, where: str) -> None:
        self.tls_context()
        if self.listen:
            require(self.token.strip(), "api.token: the API needs one, or api.token_file")
        require(
            not self.read_token or self.read_token.strip() not in ("", self.token.strip()),
            "api.read_token: must not be blank, or the same as api.token",
        )
        origin = re.fullmatch(r"https?://([\w.:\[\]-]+)/?", self.public_url, re.ASCII)
        require(
            not self.public_url or (origin and is_host_and_port(origin[1])),
            "api.public_url: expected the console's address with no path, such as "
            "https://logmq.example",
        )
        self.check_transport()

    def check_transport(self) -> None:
        if self.listen:
            _require_tls("api", "listen", self.listen, self)

    def masks(self) -> dict[str, object]:
        return {"token": self.token and MASK, "read_token": self.read_token and MASK}

    def tls_context(self) -> ssl.SSLContext | None:
        return _server_context("api", self.tls_cert, self.tls_key)


class MetricsSettings(Section, frozen=True):
    listen: str = ""

    def validate(self, where: str) -> None:
        if self.listen:
            host_and_port(self.listen, f"{where}.listen")


def _require_tls(
    section: str, key: str, address: str, settings: IntakeSettings | ApiSettings
) -> None:
    host, _ = host_and_port(address, f"{section}.{key}")
    require(
        is_loopback(host) or settings.tls_cert or settings.plaintext,
        f"{section}.{key}: on {address} the token would cross the network in the clear; set "
        f"{section}.tls_cert and tls_key, or {section}.plaintext = true if something else "
        "encrypts the connection",
    )


def _server_context(section: str, certificate: str, key: str) -> ssl.SSLContext | None:
    require(bool(certificate) == bool(key), f"{section}: set both tls_cert and tls_key")
    if not certificate:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # Without a password argument, OpenSSL would prompt for the password of an encrypted key.
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise SettingsError(f"{section}.tls_cert, tls_key: cannot load: {error.strerror}") from None
    return context
