"""Converts POSTGRES_URL, which Outpost reads with pgx, to a URL that means the same to libpq."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, quote, unquote, urlencode

from psycopg.pq import Conninfo

from pipeline.store.postgres.options import service_options

_URL = re.compile(r"postgres(?:ql)?://(?:([^/?#]*)@)?([^/?#]*)([^?#]*)\??([^#]*)(?:#.*)?")
_HOST = re.compile(r"(?:\[([^]]+)\]|([^:]*))(?::([0-9]*))?")
_PAIR = re.compile(r"\s*([^=\s]+)\s*=\s*(?:'((?:\\.|[^\\'])*)'|(?!')((?:\\.|[^\\\s])*))\s*")
# These options are only for pgx, its pool and Outpost's migrator, so they are dropped.
_NOT_FOR_LIBPQ = re.compile(
    r"pool_.*|x-.*|(statement|description)_cache_capacity|default_query_exec_mode|krbspn"
)


def for_libpq(text: str, env: Mapping[str, str]) -> str:
    """Returns a URL for libpq. Raises ValueError, whose message never quotes the text."""
    is_url = text.startswith(("postgres://", "postgresql://"))
    options = _from_url(text) if is_url else _from_pairs(text)
    file = options.pop("servicefile", "")
    service = options.get("service") or env.get("PGSERVICE")
    section = service_options(service, file, env) if service else None
    if section is not None:
        options.pop("service", None)
        options = {_libpq_name(key): value for key, value in section.items()} | options
    options = {key: value for key, value in options.items() if value}
    # pgx reads this variable, but libpq does not.
    if password := env.get("PGSSLPASSWORD"):
        options.setdefault("sslpassword", password)
    if options.get("sslnegotiation") == "direct" and not env.get("PGSSLMODE"):
        options.setdefault("sslmode", "require")
    return _as_url(_with_server_settings(options, env))


def _libpq_name(key: str) -> str:
    return "dbname" if key == "database" else key


def _from_url(text: str) -> dict[str, str]:
    """Returns the options in a URL, as pgx parses it.

    A password may hold a bare @. In the query, + is a space, and a repeated key keeps its first
    value.
    """
    parts = _URL.fullmatch(text)
    login, servers, path, query = parts.groups("") if parts else ("",) * 4
    found = [_HOST.fullmatch(server) for server in servers.split(",")]
    if not parts or not all(found):
        raise ValueError("is not a valid URL; percent-encode any of / ? # in its password")
    hosts = [host.groups("") for host in found if host]
    user, _, password = login.partition(":")
    options = {
        "user": user,
        "password": password,
        "host": ",".join(address or name for address, name, _ in hosts if address or name),
        "port": ",".join(port for _, _, port in hosts if port),
        "dbname": path.lstrip("/"),
    }
    pairs = [(_libpq_name(key), value) for key, value in parse_qsl(query, keep_blank_values=True)]
    first_values = {key: dict(reversed(pairs))[key] for key, _ in pairs}
    return {key: unquote(value) for key, value in options.items() if value} | first_values


def _from_pairs(text: str) -> dict[str, str]:
    if _PAIR.sub("", text) or "://" in text.partition("=")[0]:
        raise ValueError("expected postgres://user@host/database, or key=value pairs")
    return {
        _libpq_name(key): (quoted or bare).replace("\\\\", "\\").replace("\\'", "'")
        for key, quoted, bare in _PAIR.findall(text)
    }


def _with_server_settings(options: dict[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Moves the options that libpq does not know into `options`, as `-c name=value`.

    pgx passes an unknown option to the server as a setting, whereas libpq refuses it.
    """
    known = {option.keyword.decode() for option in Conninfo.get_defaults()}
    kept = {key: value for key, value in options.items() if key in known}
    for key, value in options.items():
        if key not in known and not _NOT_FOR_LIBPQ.fullmatch(key):
            setting = re.sub(r"[\\\s]", r"\\\g<0>", f"{key}={value}")
            before = kept.get("options") or env.get("PGOPTIONS", "")
            kept["options"] = f"{before} -c {setting}".lstrip()
    return kept


def _as_url(options: dict[str, str]) -> str:
    user, password, database = (
        quote(options.pop(key, ""), safe="") for key in ("user", "password", "dbname")
    )
    login = f"{user}:{password}@" if password else user and f"{user}@"
    servers = ""
    if hosts := options.pop("host", ""):
        ports = options.pop("port", "").split(",")
        servers = ",".join(
            _server(host, ports[n] if n < len(ports) else ports[0])
            for n, host in enumerate(hosts.split(","))
        )
    query = urlencode(options, quote_via=quote)
    return f"postgres://{login}{servers}/{database}?{query}".removesuffix("?")


def _server(host: str, port: str) -> str:
    host = f"[{quote(host, safe=':')}]" if ":" in host else quote(host, safe="")
    return f"{host}:{quote(port, safe='')}" if port else host
