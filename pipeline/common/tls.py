"""Whom logmq trusts, which is the same for every client that it has."""

import contextlib
import os
import re
import ssl
from functools import cache
from pathlib import Path

import certifi

from pipeline.errors import SettingsError

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def trusted_roots(ca_file: str) -> tuple[str, None]:
    """A file of authorities, and no folder. `ca_file` takes the place of the system's."""
    if ca_file:
        return ca_file, None
    system = ssl.get_default_verify_paths()
    folders = os.environ.get("SSL_CERT_DIR") or system.capath or ""
    return _system_roots(system.cafile, folders, os.getpid()), None


def file_in_memory(data: bytes) -> tuple[int, str]:
    """For a library that takes only a path. Returns the descriptor to close, and that path."""
    fd = os.memfd_create("logmq-tls")
    os.fchmod(fd, 0o600)
    with open(fd, "wb", closefd=False) as file:
        file.write(data)
    return fd, f"/proc/self/fd/{fd}"


@cache
def _system_roots(file: str | None, folders: str, _pid: int) -> str:
    """Each process reads them once, so a reload finds new ones.

    As in Go, every file in the folders counts. OpenSSL would see only those named by their hash,
    and libpq takes no folder at all.
    """
    listed = _read(Path(file)) if file else b""
    paths = [path for folder in folders.split(":") if folder for path in Path(folder).glob("*")]
    found = {certificate for path in paths for certificate in _CERTIFICATE.findall(_read(path))}
    more = list(filter(_is_valid, found.difference(_CERTIFICATE.findall(listed))))
    return file_in_memory(b"\n".join([listed, *more]))[1] if more else file or certifi.where()


def _read(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        return path.read_bytes()
    return b""


def _is_valid(certificate: bytes) -> bool:
    """OpenSSL would refuse a whole file for one that is not."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificate.decode())
        return True
    return False


def trust(context: ssl.SSLContext, ca_file: str) -> ssl.SSLContext:
    context.load_verify_locations(*trusted_roots(ca_file))
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The issuing authority is enough.
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def client_context(ca_file: str) -> ssl.SSLContext:
    # Not create_default_context, whose strictness differs from curl's and between Pythons.
    return trust(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ca_file)


def check_ca_file(path: str, where: str) -> None:
    try:
        client_context(path)
    except OSError as error:
        raise SettingsError(f"{where}: cannot load {path}: {error.strerror}") from None
