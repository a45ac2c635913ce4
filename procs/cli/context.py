"""How a command finds its settings and its Redis."""

import contextlib
import os
import pwd
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pipeline.common import hints
from pipeline.errors import LogmqError, OutageError
from pipeline.mode import OUTPOST_VARIABLE
from pipeline.settings import load
from pipeline.settings.schema import Settings
from pipeline.sinks.interface import SinkSettings
from procs.cli import node_settings, output
from procs.runtime.state_dir import StateDir

if TYPE_CHECKING:
    from pipeline.broker.connection import Broker

_PATH_FLAGS = ("config", "state_dir")


def settings_file() -> Path | None:
    meta = click.get_current_context().meta
    choice: node_settings.Choice | None = meta.get("choice")
    return choice.file if choice else load.find_file(meta.get("config"), os.environ)


def environment() -> Mapping[str, str]:
    """Returns the shell's environment, plus the variables that the flags stand for."""
    meta = click.get_current_context().meta
    env = dict(os.environ)
    if meta.get("outpost"):
        env[OUTPOST_VARIABLE] = "true"
    if folder := meta.get("state_dir"):
        env["LOGMQ_STATE_DIR"] = folder
    return env


def load_settings(*also: str, serving: bool = False, only_reports: bool = False) -> Settings:
    """Returns the settings of the node that the command is meant for.

    `also` names the sections that the command uses besides [redis] and [store]. With `serving`, all
    the settings are loaded and checked, as they are when a node starts. With `only_reports`, an
    invalid file causes no warning here, and the caller shows `settings_problem` itself.
    """
    ctx = click.get_current_context()
    if serving:
        env = environment()
        if "state_dir" in ctx.meta and ctx.command.name != "run":
            ctx.meta["choice"] = _choose((), only_reports=True)
            env = {**ctx.meta["choice"].env, "LOGMQ_STATE_DIR": ctx.meta["state_dir"]}
        settings = load.load(settings_file(), env)
        # The reader of an alert or the log lacks the service's environment, so suggested commands
        # name the state folder.
        hints.set_up([f"--state-dir={settings.state_dir}"], needs_sudo=_needs_sudo())
    else:
        hints.set_up(_flags(), needs_sudo=_needs_sudo())
        choice = _choose(also, only_reports)
        ctx.meta["choice"] = choice
        settings = choice.settings
        if choice.is_fallback and not only_reports and (problem := settings_problem()):
            output.note(f"warning: {problem}")
    # `main` uses this to say which of Outpost's variables an error is about.
    ctx.obj["from_outpost"] = settings.from_outpost
    return settings


def settings_problem() -> str | None:
    """Returns why the chosen settings would fail to load now, or None if they would load."""
    choice: node_settings.Choice = click.get_current_context().meta["choice"]
    return choice.problem()


def _choose(also: Collection[str], only_reports: bool) -> node_settings.Choice:
    meta = click.get_current_context().meta
    folder = Path(meta["state_dir"]).absolute() if "state_dir" in meta else None
    if folder and "config" in meta:
        raise click.UsageError("--state-dir and --config do not go together")
    is_named = bool(meta.get("config") or os.environ.get("LOGMQ_CONFIG"))
    file = load.find_file(meta.get("config"), os.environ)
    return node_settings.choose(
        node_settings.Request(
            file=file,
            is_file_named=is_named,
            env=environment(),
            folder=folder,
            also=also,
            only_reports=only_reports,
        )
    )


def _flags() -> list[str]:
    """Returns the flags that chose the settings, which a suggested command needs too."""
    meta = click.get_current_context().meta
    named = [f"--{key.replace('_', '-')}={meta[key]}" for key in _PATH_FLAGS if key in meta]
    return [*named, "--outpost"] if "outpost" in meta else named


def _needs_sudo() -> bool:
    """Returns whether a person needs sudo to act as this process's user, as under systemd."""
    if os.geteuid() == 0:
        return "SUDO_USER" in os.environ
    with contextlib.suppress(KeyError):
        shell = pwd.getpwuid(os.geteuid()).pw_shell
        return shell.endswith(("/nologin", "/false")) and shutil.which("sudo") is not None
    return False


def find_sink(settings: Settings, name: str) -> SinkSettings:
    sinks = {sink.name: sink for sink in settings.sinks}
    if name not in sinks:
        raise LogmqError(f"there is no sink {name}; the settings have {', '.join(sinks) or 'none'}")
    return sinks[name]


def open_broker(settings: Settings) -> "Broker":
    # The Redis client is slow to import, and not every command needs it.
    from pipeline.broker.overview import get_overview
    from procs.runtime.node import connect

    broker = connect(settings) if settings.redis.url else _private_broker(settings)
    overview = get_overview(broker)  # This raises if a later release has changed Redis's format.
    if change := overview.change:
        raise OutageError(
            f"the number of partitions is being changed from {change.old} to {change.new}; wait "
            f"for node {change.node} to finish, or start a node if that one has stopped"
        )
    # The settings may have a number that no node has started with yet.
    return broker.with_partitions(overview.partitions)


def _private_broker(settings: Settings) -> "Broker":
    """Connects to the private Redis. A command's brokers share one server until it ends."""
    from procs.cli.command_redis import CommandBroker, CommandRedis

    StateDir(settings).require()
    ctx = click.get_current_context().find_root()
    key = f"redis {settings.state_dir}"
    if key not in ctx.meta:
        ctx.meta[key] = ctx.with_resource(contextlib.closing(CommandRedis(settings)))
    return CommandBroker(ctx.meta[key])
