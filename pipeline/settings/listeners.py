"""The sections [intake] and [metrics]."""

import ssl

from pipeline.common.addresses import host_and_port, is_loopback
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

    def validate(self, where: str) -> None:
        require(bool(self.tls_cert) == bool(self.tls_key), "intake: set both tls_cert and tls_key")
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

    def masks(self) -> dict[str, object]:
        return {"token": self.token and MASK}

    def tls_context(self) -> ssl.SSLContext | None:
        if not self.tls_cert:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # With no password given, OpenSSL would prompt for an encrypted key's.
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            raise SettingsError(
                f"intake.tls_cert, tls_key: cannot load: {error.strerror}"
            ) from None
        if self.tls_client_ca:
            check_ca_file(self.tls_client_ca, "intake.tls_client_ca")
            trust(context, self.tls_client_ca)
        return context


class MetricsSettings(Section, frozen=True):
    listen: str = ""

    def validate(self, where: str) -> None:
        if self.listen:
            host_and_port(self.listen, f"{where}.listen")
