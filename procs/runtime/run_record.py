"""The record of its settings that a node leaves in its folder for commands. It holds no secret."""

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
    environment_file: str | None  # systemd read Outpost's variables from this file.
    # These name the environment variables that chose the node's Redis, stream or store.
    variables: list[str]
    settings: dict[str, Any]
    # Commands use these sections, but the secrets in them are masked in `settings`.
    withheld: list[str]

    @property
    def mode(self) -> Mode:
        return load.from_table(self.settings).mode


def write(settings: Settings, file: Path | None, env: Mapping[str, str]) -> None:
    table, withheld = without_secrets(settings)
    record = RunRecord(
        version=_VERSION,
        file=str(file) if file else None,
        outpost_file=settings.mode.find_config_file(env),
        environment_file=env.get("LOGMQ_ENVIRONMENT_FILE"),
        variables=load.storage_variables(env) + load.outposts_storage_variables(settings, env),
        settings=table,
        withheld=withheld,
    )
    path = StateDir(settings).run_record
    draft = path.with_suffix(".new")
    try:
        with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as out:
            # Unlike msgspec, the json module accepts a path that is not UTF-8.
            json.dump(msgspec.to_builtins(record), out)
        draft.replace(path)
    except OSError:
        # A full disk must not stop the node. The old record would mislead commands, so it goes.
        with contextlib.suppress(OSError):
            path.unlink()


def read(state: StateDir) -> RunRecord | None:
    """Returns the record, or None if there is none that this user and this release can read."""
    try:
        record = msgspec.convert(json.loads(state.run_record.read_bytes()), RunRecord)
        load.from_table(record.settings)
    except (OSError, ValueError, SettingsError):
        return None
    return record if record.version == _VERSION else None
