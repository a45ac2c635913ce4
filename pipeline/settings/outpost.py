"""Uses Outpost's variables for the settings that logmq's own settings leave unset."""

import re
from collections.abc import Mapping
from typing import Any

from pipeline.common.section import require_extra
from pipeline.settings.schema import OutpostOrigins

_REQUIRED_MODULES = ("psycopg", "yaml")


def fill_in(table: dict[str, Any], env: Mapping[str, str], file: str) -> OutpostOrigins:
    """Adds Outpost's values for the keys that the table lacks, and returns their origins.

    The caller must have checked the types in the table.
    """
    for module in _REQUIRED_MODULES:
        require_extra("outpost", module, "--outpost")
    from pipeline.outpost.translate import SINK_NAME, Translation

    own = set(table)
    for name, section in table.items():
        if isinstance(section, dict):
            own |= {f"{name}.{key.removesuffix('_file')}" for key in section}
    sinks = table.setdefault("sinks", [])
    index = next((i for i, sink in enumerate(sinks) if sink.get("name") == SINK_NAME), len(sinks))
    sink = sinks[index] if index < len(sinks) else {}
    own |= {f"sink.{key}" for key in sink} | {f"sink.{key.removesuffix('_file')}" for key in sink}
    if sink.keys() & {"url", "url_file", "path"}:
        # logmq's own settings give this sink an address, so Outpost's sink is not used.
        own.add("sink")

    found = Translation(env, file, own)
    origins = {}
    for key, value in found.values.items():
        if key not in own:
            section, _, name = key.rpartition(".")
            if section == "sink":
                sink[name] = value
            elif section:
                table.setdefault(section, {})[name] = value
            else:
                table[name] = value
            if key in found.origins:
                origins[re.sub(r"^sink\.", f"sinks[{index}].", key)] = found.origins[key]
    if sink and index == len(sinks):
        sinks.append(sink)
    return OutpostOrigins(origins, tuple(found.warnings))
