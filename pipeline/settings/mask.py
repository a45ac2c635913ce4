"""Settings in a form that is safe to print."""

from typing import Any

import msgspec
from msgspec.structs import asdict

from pipeline.common.section import Section
from pipeline.settings.schema import Settings
from pipeline.sinks.types import SHARED_DEFAULTS


def masked(settings: Settings) -> dict[str, Any]:
    table = {k: _masked(v) if isinstance(v, Section) else v for k, v in asdict(settings).items()}
    del table["borrowed"]
    sinks = map(_masked, settings.sinks)
    return table | {"sinks": [sink | SHARED_DEFAULTS | sink for sink in sinks]}


def _masked(section: Section) -> dict[str, Any]:
    table: dict[str, Any] = msgspec.to_builtins(section)
    return table | section.masks()
