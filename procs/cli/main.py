"""The entry point. A subcommand's module is imported only when it is used, so each starts fast."""

import importlib
import sys
from typing import Any

import click

from pipeline import __version__
from pipeline.common.text import printable
from pipeline.errors import LogmqError
from procs.cli.options import HELP, config_option

_COMMANDS = {
    "run": "Run the service.",
    "demo": "Watch the service work on made-up traffic.",
    "publish": "Put entries from a file on the stream.",
    "status": "Show the backlog, the processes, the sinks and the bottleneck.",
    "top": "Show a live view.",
    "logs": "List saved entries.",
    "stats": "Count attempts and failures by tenant, destination, code, topic or time.",
    "alerts": "List the alerts that were raised.",
    "trace": "Show what happened to one attempt.",
    "resend": "Send saved entries' events to a sink again.",
    "dlq": "List, show, replay or purge dead letters.",
    "destinations": "List, enable or disable destinations, or show one's history.",
    "silence": "Silence alerts for a while.",
    "rules": "Try alert rules on the saved entries.",
    "tenants": "Erase a tenant.",
    "store": "Copy the saved entries to another store.",
    "sinks": "Send a made-up alert to a sink.",
    "buffer": "List or export disk buffers.",
    "check": "Validate the settings and give sizing advice.",
    "completion": "Print a shell's completion script.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"procs.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(cls=_LazyGroup, context_settings=HELP, epilog="Example: logmq demo")
@click.version_option(__version__, prog_name="logmq", message="%(prog)s %(version)s")
@config_option
def logmq() -> None:
    """Saves webhook delivery attempts, tracks each destination's health, and sends operator events.

    Exit codes: 0, 1 failure, 2 usage, 69 a dependency is unreachable, 78 settings.
    """


def main() -> None:
    shared: dict[str, Any] = {}
    try:
        logmq(prog_name="logmq", obj=shared)
    except (LogmqError, OSError) as error:
        text = shared["from_outpost"].explain(str(error)) if shared else str(error)
        click.echo(f"logmq: {printable(text)}", err=True)
        sys.exit(error.exit_code if isinstance(error, LogmqError) else 1)
