"""Reads a ClickHouse URL, without the client library."""

from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from pipeline.common.addresses import ENCODE_HINT, is_host_and_port, mask_url
from pipeline.common.section import require

_HTTP_PORTS = (8123, 8443)


class Address(NamedTuple):
    host: str
    port: int
    database: str
    user: str
    password: str
    is_tls: bool
    # Messages call the store by this name.
    name: str


def check_address(url: str, where: str) -> None:
    """Raises SettingsError for a URL that has the right pattern, but a bad host or port."""
    host_and_port = url.split("/")[2].rpartition("@")[2]
    require(is_host_and_port(host_and_port), f"{where}: has a bad host or port; {ENCODE_HINT}")
    require(
        address_of(url).port not in _HTTP_PORTS,
        f"{where}: that port is for HTTP; name the native one, usually 9000, or 9440 with TLS",
    )


def address_of(url: str) -> Address:
    scheme, _, rest = url.partition("://")
    # urlsplit would take a bracket in the password for the start of an IPv6 address.
    login, _, rest = rest.rpartition("@")
    user, _, password = login.partition(":")
    parts = urlsplit(f"//{rest}")
    is_tls = scheme == "clickhouses"
    return Address(
        host=parts.hostname or "",
        port=parts.port or (9440 if is_tls else 9000),
        database=unquote(parts.path.removeprefix("/")),
        user=unquote(user) or "default",
        password=unquote(password),
        is_tls=is_tls,
        name=f"the store at {mask_url(url)}",
    )


def is_same_database(one_url: str, other_url: str) -> bool:
    one = address_of(one_url)
    other = address_of(other_url)
    return (one.host, one.port, one.database) == (other.host, other.port, other.database)
