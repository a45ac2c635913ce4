"""Decides which certificate authorities to trust. All of logmq's TLS clients trust the same."""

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
    """Returns the (cafile, capath) to trust: `ca_file` if it is set, or else the system's roots.

    The roots are always in one file, so capath is always None.
    """
    if ca_file:
        return ca_file, None
    system = ssl.get_default_verify_paths()
    folders = os.environ.get("SSL_CERT_DIR") or system.capath or ""
    return _system_roots(system.cafile, folders, os.getpid()), None


def file_in_memory(data: bytes) -> tuple[int, str]:
    """Puts data in a memory file, for a library that takes only a path.

    Returns the descriptor, which the caller may close when it is done, and the path.
    """
    fd = os.memfd_create("logmq-tls")
    os.fchmod(fd, 0o600)
    with open(fd, "wb", closefd=False) as file:
        file.write(data)
    return fd, f"/proc/self/fd/{fd}"


@cache
def _system_roots(file: str | None, folders: str, _pid: int) -> str:
    """Returns the path of one file that holds all of the system's roots.

    As in Go, every file in the folders counts. They are merged here because OpenSSL would see only
    the files that are named by their hash, and libpq takes no folder at all.

    `_pid` is part of the cache's key, so that the processes started by a reload find new roots.
    """
    bundle = _read(Path(file)) if file else b""
    paths = [path for folder in folders.split(":") if folder for path in Path(folder).glob("*")]
    found = {certificate for path in paths for certificate in _CERTIFICATE.findall(_read(path))}
    extra = list(filter(_is_valid, found.difference(_CERTIFICATE.findall(bundle))))
    return file_in_memory(b"\n".join([bundle, *extra]))[1] if extra else file or certifi.where()


def _read(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        return path.read_bytes()
    return b""


def _is_valid(certificate: bytes) -> bool:
    """Returns whether OpenSSL can load a certificate. An invalid one would fail the whole file."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificate.decode())
        return True
    return False


def trust(context: ssl.SSLContext, ca_file: str) -> ssl.SSLContext:
    context.load_verify_locations(*trusted_roots(ca_file))
    # With this flag, `ca_file` may hold just the intermediate authority that issued the
    # certificate.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def client_context(ca_file: str) -> ssl.SSLContext:
    # create_default_context is avoided, since its checks differ from curl's, and between versions
    # of Python.
    return trust(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ca_file)


def check_ca_file(path: str, where: str) -> None:
    try:
        client_context(path)
    except OSError as error:
        raise SettingsError(f"{where}: cannot load {path}: {error.strerror}") from None
