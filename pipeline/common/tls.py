"""Certificates, as every client and server of logmq uses them."""

import ssl

from pipeline.errors import SettingsError


def check_ca_file(path: str, where: str) -> None:
    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        raise SettingsError(f"{where}: cannot load {path}: {error.strerror}") from None
