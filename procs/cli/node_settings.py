"""Chooses a command's settings: those of the node that it is meant for, or else its own.

A shell lacks the service's environment, and the settings file may have changed since the node read
it. So a command finds the node's folder, reads the record there, and asks the node for the secrets.
"""

import dataclasses
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec.structs import replace

from pipeline.errors import LogmqError, SettingsError
from pipeline.settings import load
from pipeline.settings.schema import Settings
from procs.runtime import local_nodes, run_record, status_socket
from procs.runtime.run_record import RunRecord
from procs.runtime.state_dir import StateDir
from procs.runtime.status_socket import Secrets

# The client libraries read these variables themselves. None of them may name a program or a
# settings file, or a command under sudo would run whatever the service's user chose.
_FOR_LIBRARIES = re.compile(
    r"PG(HOST|PORT|DATABASE|USER|PASSWORD|PASSFILE|OPTIONS|SSL(MODE|ROOTCERT|CERT|KEY))"
    r"|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|(DEFAULT_)?REGION|EC2_METADATA_DISABLED)"
    r"|SSL_CERT_(FILE|DIR)"
)


@dataclasses.dataclass(frozen=True)
class Request:
    """What the command line and the shell say about which settings to use."""

    file: Path | None
    is_file_named: bool
    env: Mapping[str, str]
    # This is from --state-dir. If it is set, the shell's own settings are ignored.
    folder: Path | None
    also: Collection[str]  # The command uses these sections besides [redis] and [store].
    # If this is set and the file is invalid, a stopped node's last settings are good enough.
    only_reports: bool


@dataclasses.dataclass(frozen=True)
class Choice:
    settings: Settings
    file: Path | None
    env: Mapping[str, str]  # A reload or a start would read `file` with these variables.
    is_live: bool = False  # The settings came from a running node.
    # The node's settings stand in for the command's own, which failed to load.
    is_fallback: bool = False

    def problem(self) -> str | None:
        """Returns why the file and variables fail to load now, or None if they load."""
        try:
            load.load(self.file, self.env)
        except SettingsError as error:
            if self.is_live:
                return f"the node keeps its settings, but a reload or restart would fail: {error}"
            return f"the settings do not load in this shell: {error}"
        return None


def choose(request: Request) -> Choice:
    if request.folder:
        return _in_folder(StateDir.at(request.folder), request)
    own: Settings | SettingsError
    try:
        own = load.load(request.file, request.env, serving=False, also=request.also)
    except SettingsError as error:
        own = error
    state = _find_folder(request, own)
    record = run_record.read(state)
    if record and _is_for_node(record, request, own):
        secrets = status_socket.ask_secrets(state)
        is_own_invalid = isinstance(own, SettingsError)
        nodes_env = secrets.environment if secrets else {}
        names = load.storage_variables(request.env)
        agrees = all(request.env[name] == nodes_env.get(name) for name in names)
        # Only the names of a stopped node's variables are known, so values cannot be compared.
        if agrees or (is_own_invalid and request.only_reports and not secrets):
            choice = _of_node(state, record, secrets, request)
            return dataclasses.replace(choice, is_fallback=is_own_invalid)
    if isinstance(own, SettingsError):
        raise own
    return Choice(replace(own, state_dir=str(state.path)), request.file, request.env)


def _in_folder(state: StateDir, request: Request) -> Choice:
    state.require()
    if (record := run_record.read(state)) is None:
        if os.access(state.run_record, os.F_OK) and not os.access(state.run_record, os.R_OK):
            raise LogmqError(f"no permission to read {state.run_record}; try sudo")
        raise LogmqError(
            f"no node of this release has left its settings in {state.path}; name them with "
            "--config instead"
        )
    env = {name: value for name, value in request.env.items() if not name.startswith("LOGMQ_")}
    request = dataclasses.replace(request, file=None, env=env, only_reports=True)
    return _of_node(state, record, status_socket.ask_secrets(state), request)


def _find_folder(request: Request, own: Settings | SettingsError) -> StateDir:
    """Returns the settings' folder, unless no node ever ran there and exactly one other fits."""
    if isinstance(own, Settings):
        state = StateDir(own)
    else:
        state = StateDir.at(load.guess_state_dir(request.file, request.env))
    if state.known_node_name() or "LOGMQ_STATE_DIR" in request.env:
        return state
    found = local_nodes.with_file(request.file or load.DEFAULT_PATH)
    if not found and state.is_default and isinstance(own, Settings) and own.redis.url:
        found = local_nodes.on_stream(own)
    return found[0] if len(found) == 1 else state


def _is_for_node(record: RunRecord, request: Request, own: Settings | SettingsError) -> bool:
    """Returns False if the command names another file, or has its own settings from Outpost."""
    file = request.file
    env = request.env
    if file and request.is_file_named and not local_nodes.is_same_file(record.file, file):
        return False
    if isinstance(own, Settings) and (
        own.mode.is_config_file_named(env) or load.outposts_storage_variables(own, env)
    ):
        return False
    return record.mode.agrees_with(env)


def _of_node(
    state: StateDir, record: RunRecord, secrets: Secrets | None, request: Request
) -> Choice:
    file = request.file
    if record.file and (file is None or os.access(record.file, os.F_OK)):
        file = Path(record.file)
    env = dict(secrets.environment if secrets else request.env)
    # The node may have found Outpost's file in its working folder.
    config_file = record.outpost_file or (None if secrets else record.environment_file)
    env |= record.mode.variables(config_file)
    if secrets:
        os.environ.update({n: v for n, v in env.items() if _FOR_LIBRARIES.fullmatch(n)})
        settings = load.from_table(record.settings | secrets.sections)
    else:
        settings = _of_stopped_node(record, file, env, request)
    return Choice(replace(settings, state_dir=str(state.path)), file, env, is_live=bool(secrets))


def _of_stopped_node(
    record: RunRecord, file: Path | None, env: Mapping[str, str], request: Request
) -> Settings:
    """Returns the settings in a stopped node's file, which its next start would use.

    If the shell lacks variables that the node had, this returns the node's last settings instead. A
    secret is not recorded with those, so it must come from the file or the shell.
    """
    lacking = [name for name in record.variables if name not in request.env]
    own = None
    fault = ""
    try:
        own = load.load(file, env, serving=False, also=request.also)
    except SettingsError as error:
        if not (lacking or request.only_reports):
            raise
        fault = str(error)
    if own and not lacking:
        return own
    last = load.from_table(record.settings)
    for name in record.withheld:
        if own and getattr(own, name).masks() == getattr(last, name).masks():
            last = replace(last, **{name: getattr(own, name)})
        elif name in ("redis", "store", *request.also):
            cause = f"this shell lacks its {', '.join(lacking)}" if lacking else fault
            raise SettingsError(
                f"the node is stopped, so it cannot supply the secret of [{name}], and {cause}"
            )
    return last
