"""What a node leaves in its folder of the settings that it runs with. It holds no secret."""

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from pipeline.errors import SettingsError
from pipeline.mode import Mode
from pipeline.settings import load
from pipeline.settings.mask import without_secrets
from pipeline.settings.schema import Settings
from procs.runtime.state_dir import StateDir

_VERSION = 1


class RunRecord(Struct):
    version: int
    file: str | None
    outpost_file: str | None
    environment_file: str | None  # where systemd got Outpost's variables
    variables: list[str]  # the names of those that chose its Redis, stream or store
    settings: dict[str, Any]
    withheld: list[str]  # the sections that commands use, and that lack a secret here

    @property
    def mode(self) -> Mode:
        return load.from_table(self.settings).mode


def write(settings: Settings, file: Path | None, env: Mapping[str, str]) -> None:
    table, withheld = without_secrets(settings)
    record = RunRecord(
        _VERSION,
        str(file) if file else None,
        settings.mode.find_config_file(env),
        env.get("LOGMQ_ENVIRONMENT_FILE"),
        load.storage_variables(env) + load.outposts_storage_variables(settings, env),
        table,
        withheld,
    )
    path = StateDir(settings).run_record
    draft = path.with_suffix(".new")
    try:
        with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as out:
            # Unlike msgspec, this takes a path that is not UTF-8.
            json.dump(msgspec.to_builtins(record), out)
        draft.replace(path)
    except OSError:
        # A full disk must not stop the node, and commands do better without a stale record.
        with contextlib.suppress(OSError):
            path.unlink()


def read(state: StateDir) -> RunRecord | None:
    """None if there is none that this user and this release can read."""
    try:
        record = msgspec.convert(json.loads(state.run_record.read_bytes()), RunRecord)
        load.from_table(record.settings)
    except (OSError, ValueError, SettingsError):
        return None
    return record if record.version == _VERSION else None
