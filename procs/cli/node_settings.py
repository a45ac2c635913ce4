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
from procs.cli import local_nodes
from procs.runtime import run_record, status_socket
from procs.runtime.run_record import RunRecord
from procs.runtime.state_dir import StateDir
from procs.runtime.status_socket import Secrets

# The client libraries read these for themselves.
# None may name a program or a file of settings, since root would then run what the service says.
_FOR_LIBRARIES = re.compile(
    r"PG(HOST|PORT|DATABASE|USER|PASSWORD|PASSFILE|OPTIONS|SSL(MODE|ROOTCERT|CERT|KEY))"
    r"|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|(DEFAULT_)?REGION|EC2_METADATA_DISABLED)"
    r"|SSL_CERT_(FILE|DIR)"
)


@dataclasses.dataclass(frozen=True)
class Request:
    """What the command line and the shell say."""

    file: Path | None
    is_file_named: bool
    env: Mapping[str, str]
    folder: Path | None  # With --state-dir, nothing else counts.
    also: Collection[str]  # the sections that it uses, beside Redis and the store
    only_looks: bool  # If so, a stopped node's last settings will do when the file is spoilt.


@dataclasses.dataclass(frozen=True)
class Choice:
    settings: Settings
    file: Path | None
    env: Mapping[str, str]  # With the file, what a reload or a start would read.
    is_live: bool = False  # whether they are those of a running node
    is_fallback: bool = False  # whether the command's own failed to load

    def fault(self) -> str | None:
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
    if record and _is_meant(record, request, own):
        secrets = status_socket.ask_secrets(state)
        is_spoilt = isinstance(own, SettingsError)
        theirs = secrets.environment if secrets else {}
        names = load.storage_variables(request.env)
        agrees = all(request.env[name] == theirs.get(name) for name in names)
        # A stopped node's variables are known only by name.
        if agrees or (is_spoilt and request.only_looks and not secrets):
            choice = _of_node(state, record, secrets, request)
            return dataclasses.replace(choice, is_fallback=is_spoilt)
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
    request = dataclasses.replace(request, file=None, env=env, only_looks=True)
    return _of_node(state, record, status_socket.ask_secrets(state), request)


def _find_folder(request: Request, own: Settings | SettingsError) -> StateDir:
    """The folder in the settings, unless it has never had a node and exactly one other fits."""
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


def _is_meant(record: RunRecord, request: Request, own: Settings | SettingsError) -> bool:
    """False if the command names another file, or brings settings of Outpost's of its own."""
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
    """Its file counts, as it will at the next start, unless the shell lacks what went with it."""
    lacking = [name for name in record.variables if name not in request.env]
    own = None
    fault = ""
    try:
        own = load.load(file, env, serving=False, also=request.also)
    except SettingsError as error:
        if not (lacking or request.only_looks):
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
            raise SettingsError(f"only a running node tells the secret of [{name}], and {cause}")
    return last
