"""Builds libpq's connection options from a URL, with the defaults that other clients apply."""

import configparser
import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Conninfo

from pipeline.common.tls import file_in_memory, trusted_roots
from pipeline.errors import SettingsError

# A host that vanishes sends no reset. These options make its connection fail within seconds.
_DEFAULTS = {
    "application_name": "logmq",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
}
_SECRET_FILES = {"sslkey": "~/.postgresql/postgresql.key", "passfile": "~/.pgpass"}


@contextlib.contextmanager
def options_for(url: str) -> Iterator[dict[str, Any]]:
    """Yields the options for a URL. Temporary files that they name last until the block ends."""
    try:
        given = conninfo_to_dict(url)
    except psycopg.Error:
        raise SettingsError("store.url: is not a valid PostgreSQL URL") from None
    options = _DEFAULTS | _from_environment() | {"client_encoding": "utf8"}
    if service := given.get("service") or options.get("service"):
        options |= service_options(str(service), "", os.environ) or {}
    options |= given
    with contextlib.ExitStack() as files:
        yield options | _root_certificate_options(options) | _private_copies(options, files)


def service_options(name: str, file: str, env: Mapping[str, str]) -> dict[str, str] | None:
    """Returns a service's options from the service file, or None if they cannot be read."""
    parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    with contextlib.suppress(configparser.Error, KeyError, ValueError):
        parser.read(file or env.get("PGSERVICEFILE") or _expanded("~/.pg_service.conf"), "utf-8")
        return dict(parser[name])
    return None


def _from_environment() -> dict[str, Any]:
    """Returns the options that the PG* variables set.

    An empty variable counts as unset, although libpq would refuse it as a bad value.
    """
    found = {}
    for option in Conninfo.get_defaults():
        value = os.environ.get((option.envvar or b"").decode())
        if value or (value == "" and option.compiled):
            found[option.keyword.decode()] = value or (option.compiled or b"").decode()
    return found


def _root_certificate_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns options that make libpq trust the system's certificate authorities, if needed.

    By default libpq trusts only ~/.postgresql/root.crt. For `sslrootcert=system`, the OpenSSL that
    is bundled with libpq looks in the wrong folder.
    """
    named = options.get("sslrootcert")
    mode = options.get("sslmode")
    if named == "system":
        mode = "verify-full"
    elif named or mode not in ("verify-ca", "verify-full") or _has_root_at_home():
        return {}
    return {"sslmode": mode, "sslrootcert": trusted_roots("")[0]}


def _has_root_at_home() -> bool:
    return os.access(_expanded("~/.postgresql/root.crt"), os.R_OK)


def _private_copies(options: Mapping[str, Any], files: contextlib.ExitStack) -> dict[str, str]:
    """Returns options that name private copies of the key and password files, if needed.

    libpq refuses such a file if other users may read it, which is usual for a mounted secret.
    """
    copies = {}
    for key, default_path in _SECRET_FILES.items():
        path = Path(options.get(key) or _expanded(default_path))
        # If the file is unreadable, libpq reports that when it connects.
        with contextlib.suppress(OSError):
            if path.is_file() and path.stat().st_mode & 0o077:
                fd, copies[key] = file_in_memory(path.read_bytes())
                files.callback(os.close, fd)
    return copies


def _expanded(path: str) -> str:
    return os.path.expanduser(path)  # noqa: PTH111 (Path's own raises for a user with no home.)
