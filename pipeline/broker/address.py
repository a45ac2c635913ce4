"""Parses `redis.url`, which names one server, a Unix socket, sentinels or a cluster."""

import re
import ssl
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec import Struct

from pipeline.common.addresses import ENCODE_HINT
from pipeline.common.tls import client_context
from pipeline.errors import SettingsError

_REDIS_OPTIONS = ("db", "username", "password", "sentinel_username", "sentinel_password",
                  "ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs")  # fmt: skip
_URL = re.compile(
    r"(unix|rediss?(?:\+sentinel|\+cluster)?)://(?:([^/?#]*)@)?([^/?#@]*)([^?#@]*)(?:\?([^#@]*))?"
)

Host = tuple[str, int]
Endpoint = Host | str  # A string is the path of a Unix socket.


class RedisAddress(Struct, frozen=True):
    hosts: list[Host]  # These are the one server, or the sentinels, or some of a cluster's servers.
    socket: str
    service: str
    tls: bool
    db: int
    options: dict[str, str]
    is_cluster: bool = False

    def login(self, prefix: str = "") -> dict[str, str | None]:
        return {key: self.options.get(prefix + key) for key in ("username", "password")}

    def tls_context(self, ca_file: str) -> ssl.SSLContext | None:
        if not self.tls:
            return None
        context = client_context(self.options.get("ssl_ca_certs") or ca_file)
        if self.options.get("ssl_cert_reqs") == "none":
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if certificate := self.options.get("ssl_certfile"):
            context.load_cert_chain(certificate, self.options.get("ssl_keyfile"), password="")
        return context


def redis_address(url: str) -> RedisAddress:
    try:
        return _redis_address(url)
    except ValueError:
        raise SettingsError(
            "redis.url: expected redis[s]://host:port/db, unix:///path, "
            "redis[s]+sentinel://host:port,host:port/service/db or "
            f"redis[s]+cluster://host:port,host:port; {ENCODE_HINT}; "
            f"the options are {', '.join(_REDIS_OPTIONS)}"
        ) from None


def _redis_address(url: str) -> RedisAddress:
    match = _URL.fullmatch(url)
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
        return RedisAddress(
            hosts=[], socket=unquote(path), service="", tls=False, db=int(db), options=options
        )

    is_sentinel = scheme.endswith("+sentinel")
    is_cluster = scheme.endswith("+cluster")
    service = ""
    path = path.strip("/")
    if is_sentinel:
        service, _, path = path.partition("/")
    servers = [urlsplit(f"//{host}") for host in hosts.split(",")]
    pairs = [(s.hostname or "", s.port or (26379 if is_sentinel else 6379)) for s in servers]
    if not all(host for host, _ in pairs) or (is_sentinel and not service):
        raise ValueError("no host or service")
    if len(pairs) > 1 and "+" not in scheme:
        raise ValueError("several hosts")
    if is_cluster and int(path or db):
        raise SettingsError("redis.url: a cluster has no numbered databases; leave the number out")
    tls = scheme.startswith("rediss")
    if not tls and any(key.startswith("ssl_") for key in options):
        raise ValueError("TLS options without TLS")
    return RedisAddress(
        hosts=pairs,
        socket="",
        service=unquote(service),
        tls=tls,
        db=int(path or db),
        options=options,
        is_cluster=is_cluster,
    )
