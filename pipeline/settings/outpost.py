"""Puts what Outpost's variables say underneath logmq's own settings."""

import re
from collections.abc import Mapping
from typing import Any

from pipeline.common.section import require_extra
from pipeline.settings.schema import Borrowed

_NEEDED = ("psycopg", "yaml")


def fill_in(table: dict[str, Any], env: Mapping[str, str], file: str) -> Borrowed:
    """Adds to a table of settings, whose types are right, the keys that it lacks."""
    for module in _NEEDED:
        require_extra("outpost", module, "--outpost")
    from pipeline.outpost.translate import SINK_NAME, Translation

    own = {*table, *(
        f"{name}.{key.removesuffix('_file')}"
        for name, section in table.items() if isinstance(section, dict) for key in section
    )}  # fmt: skip
    sinks = table.setdefault("sinks", [])
    index = next((i for i, sink in enumerate(sinks) if sink.get("name") == SINK_NAME), len(sinks))
    sink = sinks[index] if index < len(sinks) else {}
    own |= {f"sink.{key}" for key in sink} | {f"sink.{key.removesuffix('_file')}" for key in sink}
    if sink.keys() & {"url", "url_file", "path"}:
        own.add("sink")  # It takes the place of Outpost's.

    found = Translation(env, file, own)
    origins = {}
    for key, value in found.values.items():
        if key not in own:
            section, _, name = key.rpartition(".")
            target = (
                sink if section == "sink" else table.setdefault(section, {}) if section else table
            )
            target[name] = value
            if key in found.origins:
                origins[re.sub(r"^sink\.", f"sinks[{index}].", key)] = found.origins[key]
    if sink and index == len(sinks):
        sinks.append(sink)
    return Borrowed(origins, tuple(found.warnings))
