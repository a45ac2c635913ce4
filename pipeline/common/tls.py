"""Whom logmq trusts, which is the same for every client that it has."""

import ssl

import certifi

from pipeline.errors import SettingsError


def trusted_roots(ca_file: str) -> tuple[str | None, str | None]:
    """A file and a folder of authorities. `ca_file` takes the place of the system's."""
    if ca_file:
        return ca_file, None
    system = ssl.get_default_verify_paths()
    return (
        (system.cafile, system.capath)
        if system.cafile or system.capath
        else (certifi.where(), None)
    )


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
