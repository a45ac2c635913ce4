"""Reads the proxy variables by the rules of Go's HTTP client, which Outpost uses."""

import contextlib
import ipaddress
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from pipeline.common.addresses import is_loopback


class Proxy(NamedTuple):
    variable: str
    url: str


def proxy_for(url: str, env: Mapping[str, str]) -> Proxy | None:
    """Returns the proxy for a URL, or None if requests go directly to it."""
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        # The sink's own check will say what is wrong with the URL.
        return None
    name = _either_case(f"{parts.scheme}_proxy", env)
    exceptions = env.get(_either_case("no_proxy", env), "").lower().replace(" ", "").split(",")
    if not env.get(name) or is_loopback(host) or any(_covers(e, host, port) for e in exceptions):
        return None
    return Proxy(name, env[name] if "://" in env[name] else f"http://{env[name]}")


def _either_case(name: str, env: Mapping[str, str]) -> str:
    return name.upper() if env.get(name.upper()) else name


def _covers(exception: str, host: str, port: int) -> bool:
    """Returns whether an item of NO_PROXY covers the host and port.

    An item is `*`, a network, an address or a domain. An address or a domain may have a port.
    """
    name = exception.removesuffix(f":{port}").strip("[]")
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False)
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return name == "*" or bool(name and f".{host}".endswith(f".{name}"))
