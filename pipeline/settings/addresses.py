"""URLs and listening addresses. An error never quotes a URL: it may hold a password."""

import ipaddress
import re
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec import Struct

from pipeline.errors import SettingsError
from pipeline.settings.schema import Settings

_REDIS_OPTIONS = ("db", "username", "password", "sentinel_username", "sentinel_password",
                  "ssl_ca_certs", "ssl_certfile", "ssl_keyfile")  # fmt: skip
_ENCODE_HINT = "percent-encode any of @ : / ? # in a password"


class RedisAddress(Struct, frozen=True):
    hosts: list[tuple[str, int]]  # the server, or the sentinels
    socket: str
    service: str
    tls: bool
    db: int
    options: dict[str, str]


def redis_address(url: str) -> RedisAddress:
    try:
        return _redis_address(url)
    except ValueError:
        raise SettingsError(
            "redis.url: expected redis[s]://host:port/db, unix:///path or "
            f"redis[s]+sentinel://host:port,host:port/service/db; {_ENCODE_HINT}; "
            f"the options are {', '.join(_REDIS_OPTIONS)}"
        ) from None


def _redis_address(url: str) -> RedisAddress:
    match = re.fullmatch(
        r"(unix|rediss?(?:\+sentinel)?)://(?:([^/?#]*)@)?([^/?#@]*)([^?#@]*)(?:\?([^#@]*))?", url
    )
    if match is None:
        raise ValueError("malformed")
    scheme, user, hosts, path, query = match.groups("")
    options = dict(parse_qsl(query, strict_parsing=bool(query)))
    if not options.keys() <= set(_REDIS_OPTIONS):
        raise ValueError("unknown option")
    for key, value in zip(("username", "password"), user.split(":", 1), strict=False):
        if value:
            options[key] = unquote(value)
    db = options.pop("db", "0")
    if scheme == "unix":
        if hosts or not path:
            raise ValueError("no path")
        return RedisAddress([], unquote(path), "", False, int(db), options)

    sentinel = scheme.endswith("+sentinel")
    service, path = "", path.strip("/")
    if sentinel:
        service, _, path = path.partition("/")
    servers = [urlsplit(f"//{host}") for host in hosts.split(",")]
    pairs = [(s.hostname or "", s.port or (26379 if sentinel else 6379)) for s in servers]
    if not all(host for host, _ in pairs) or (not service if sentinel else len(pairs) > 1):
        raise ValueError("no host or service")
    tls = scheme.startswith("rediss")
    if not tls and any(key.startswith("ssl_") for key in options):
        raise ValueError("TLS options without TLS")
    return RedisAddress(pairs, "", unquote(service), tls, int(path or db), options)


def sqlite_path(settings: Settings) -> Path | None:
    """The log store's file, or None if the store is PostgreSQL."""
    url = settings.store.url
    if not url:
        return Path(settings.state_dir, "logs.sqlite")
    if match := re.fullmatch(r"sqlite:/{3,}(.+)", url):
        return Path("/", unquote(match[1]))
    if re.fullmatch(r"postgres(ql)?://([^/?@]*@)?[^@?]*(\?[^@]*)?", url):
        return None
    raise SettingsError(
        "store.url: expected sqlite:///absolute/path or postgresql://user@host/database; "
        + _ENCODE_HINT
    )


def check_sink_url(url: str, where: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", url):
        raise SettingsError(
            f"{where}: expected an http:// or https:// URL in ASCII, with no spaces; {_ENCODE_HINT}"
        )


def host_and_port(address: str, where: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+)):(\d{1,5})", address, re.ASCII)
    if match is None or not 0 < int(match[3]) < 65536:
        raise SettingsError(f'{where}: expected "host:port", such as "127.0.0.1:9400"')
    return match[1] or match[2], int(match[3])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
