"""Checks the settings of a Pub/Sub subscription or topic, without loading Google's client."""

import json
import re
from pathlib import Path
from typing import Any, Literal, Protocol

from pipeline.common.addresses import is_host_and_port
from pipeline.common.files import read_text
from pipeline.common.section import require, require_extra
from pipeline.common.tls import check_ca_file
from pipeline.errors import SettingsError

Kind = Literal["subscription", "topic"]

SCHEME = "pubsub://"
_NAME = r"[\w.~+%-]{1,255}"
# The id of an old project may start with a domain and a colon.
_URL = re.compile(rf"{SCHEME}[\w.:-]+/{_NAME}", re.ASCII)


class PubSubConnectionSettings(Protocol):
    """The settings that the Pub/Sub source and the Pub/Sub sink have in common."""

    @property
    def url(self) -> str: ...
    @property
    def endpoint(self) -> str: ...
    @property
    def credentials(self) -> str: ...
    @property
    def credentials_file(self) -> str: ...
    @property
    def ca_file(self) -> str: ...


def check_pubsub(settings: PubSubConnectionSettings, kind: Kind, where: str) -> None:
    require(_URL.fullmatch(settings.url), f"{where}.url: expected {SCHEME}PROJECT/{kind.upper()}")
    require(
        not settings.endpoint or is_host_and_port(settings.endpoint),
        f"{where}.endpoint: expected a host, such as europe-west1-pubsub.googleapis.com",
    )
    require(
        not (settings.credentials and settings.credentials_file),
        f"{where}: set credentials or credentials_file, not both",
    )
    read_credentials(settings, where)
    if settings.ca_file:
        check_ca_file(settings.ca_file, f"{where}.ca_file")
    require_extra("pubsub", "google.pubsub_v1", f"{where}.url: Pub/Sub")


def is_name(text: str) -> bool:
    """Returns whether the text can be the name of a subscription or a topic."""
    return bool(re.fullmatch(_NAME, text, re.ASCII))


def read_credentials(settings: PubSubConnectionSettings, where: str) -> dict[str, Any] | None:
    """Returns the credentials that the settings give, if any. Raises SettingsError."""
    if settings.credentials_file:
        key = f"{where}.credentials_file"
        text = read_text(Path(settings.credentials_file), key)
    elif settings.credentials:
        key = f"{where}.credentials"
        text = settings.credentials
    else:
        return None
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        found = None
    if not (isinstance(found, dict) and "type" in found):
        raise SettingsError(f"{key}: expected Google's JSON, such as a service account's key")
    return found


def path_of(url: str, kind: Kind) -> str:
    """Returns the name that Google's API uses, such as projects/shop/topics/events."""
    project, _, name = url.removeprefix(SCHEME).partition("/")
    return f"projects/{project}/{kind}s/{name}"


def describe_path(path: str) -> str:
    """Names a subscription or a topic in messages, as in "the Pub/Sub topic shop/events"."""
    _, project, kinds, name = path.split("/")
    return f"the Pub/Sub {kinds.removesuffix('s')} {project}/{name}"
