"""How a command finds its settings and its Redis."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pipeline.errors import LogmqError, OutageError, SettingsError
from pipeline.settings import load
from pipeline.settings.schema import Settings
from pipeline.sinks.interface import SinkSettings
from procs.cli import output
from procs.runtime.state_dir import StateDir

if TYPE_CHECKING:
    from pipeline.broker.connection import Broker


def settings_file() -> Path | None:
    return load.find_file(click.get_current_context().meta.get("config"), os.environ)


def environment() -> Mapping[str, str]:
    is_outpost = click.get_current_context().meta.get("outpost")
    return os.environ | {"LOGMQ_OUTPOST__ENABLED": "true"} if is_outpost else os.environ


def load_settings(*also: str, serving: bool = False) -> Settings:
    try:
        settings = load.load(settings_file(), environment(), serving=serving, also=also)
        if not (serving or settings.outpost.enabled) and os.access(
            StateDir(settings).outpost_mark, os.F_OK
        ):
            click.get_current_context().meta["outpost"] = True
            settings = load.load(settings_file(), environment(), serving=False, also=also)
    except SettingsError as error:
        if serving:
            raise
        hint = "correct it first; a running service is not affected until it is restarted"
        raise SettingsError(f"{error} ({hint})") from None
    click.get_current_context().obj["borrowed"] = settings.borrowed  # for main's error line
    return settings


def find_sink(settings: Settings, name: str) -> SinkSettings:
    sinks = {sink.name: sink for sink in settings.sinks}
    if name not in sinks:
        raise LogmqError(f"there is no sink {name}; the settings have {', '.join(sinks) or 'none'}")
    return sinks[name]


def require_state(state: StateDir) -> None:
    if not state.path.exists():
        raise OutageError(
            f"there is no logmq state at {state.path}; start the service with `logmq run`, "
            "or name its settings with --config"
        )
    if not os.access(state.path, os.R_OK | os.X_OK):
        raise LogmqError(f"no permission to read {state.path}; try sudo")


def open_broker(settings: Settings) -> "Broker":
    # The Redis client is slow to import, and not every command needs it.
    from pipeline.broker.survey import survey
    from procs.runtime.node import connect

    broker = connect(settings) if settings.redis.url else _private_broker(settings)
    survey(broker)  # Refuses a newer format.
    return broker


def _private_broker(settings: Settings) -> "Broker":
    """A command's brokers share one server, which lasts until the command ends."""
    from procs.cli.command_redis import CommandBroker, CommandRedis

    require_state(StateDir(settings))
    ctx, key = click.get_current_context().find_root(), f"redis {settings.state_dir}"
    if key not in ctx.meta:
        ctx.meta[key] = ctx.with_resource(contextlib.closing(CommandRedis(settings)))
    return CommandBroker(ctx.meta[key])


def warn_of_older_nodes(broker: "Broker", unknown_to_them: str) -> None:
    from pipeline.broker.survey import survey

    for name in survey(broker).older_nodes():
        output.note(f"warning: node {name} runs an older logmq, which ignores {unknown_to_them}")
