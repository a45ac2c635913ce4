"""Settings in a form that is safe to print."""

import re
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec.structs import asdict

from pipeline.common.section import Section
from pipeline.settings.schema import Settings
from pipeline.sinks.types import SHARED_DEFAULTS

# A command may need the secrets of these sections.
FOR_COMMANDS = ("redis", "store", "source")
_SECRET_IN_URL = re.compile(r"(?is)://[^@]*:.*@|\?.*(pass|secret|key|token)")


def masked(settings: Settings) -> dict[str, Any]:
    table = {k: _masked(v) if isinstance(v, Section) else v for k, v in asdict(settings).items()}
    del table["from_outpost"]
    sinks = map(_masked, settings.sinks)
    # Naming `sink` twice keeps its keys first, and its values over the shared defaults.
    return table | {"sinks": [sink | SHARED_DEFAULTS | sink for sink in sinks]}


def without_secrets(settings: Settings) -> tuple[dict[str, Any], list[str]]:
    """Returns the settings as `masked` does, but leaves unmasked what a command can safely use.

    A section in FOR_COMMANDS stays whole if it holds no secret. The second value names the sections
    in FOR_COMMANDS that do hold a secret, and so are masked.
    """
    table = masked(settings)
    withheld = []
    for name in FOR_COMMANDS:
        section = getattr(settings, name)
        has_other_secret = any(mask for key, mask in section.masks().items() if key != "url")
        if has_other_secret or _SECRET_IN_URL.search(unquote(section.url)):
            withheld.append(name)
        else:
            table[name] = msgspec.to_builtins(section)
    return table, withheld


def _masked(section: Section) -> dict[str, Any]:
    table: dict[str, Any] = msgspec.to_builtins(section)
    return table | section.masks()
