"""Options and argument types that several commands share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from pipeline.questions.parameters import Parameter

F = TypeVar("F", bound=Callable[..., Any])

SCREENFUL = 40
HELP = {"help_option_names": ["-h", "--help"]}


def _remember_config(ctx: click.Context, _option: click.Parameter, value: str | None) -> None:
    if value:
        ctx.meta["config"] = value


def _remember_outpost(ctx: click.Context, _option: click.Parameter, value: bool) -> None:
    if value:
        ctx.meta["outpost"] = True


def _remember_state_dir(ctx: click.Context, _option: click.Parameter, value: str | None) -> None:
    if value:
        ctx.meta["state_dir"] = value


_state_dir = click.option(
    "--state-dir",
    type=click.Path(readable=False),
    metavar="FOLDER",
    expose_value=False,
    callback=_remember_state_dir,
    help="Use the node in this folder, and the settings that it runs with.",
)
_outpost = click.option(
    "--outpost",
    is_flag=True,
    expose_value=False,
    callback=_remember_outpost,
    help="Act in place of Outpost's log service, using Outpost's settings.",
)
_config = click.option(
    "--config",
    "-c",
    type=click.Path(readable=False),
    metavar="FILE",
    expose_value=False,
    callback=_remember_config,
    help="The settings file.  [default: $LOGMQ_CONFIG, or /etc/logmq/logmq.toml]",
)


def config_option(command: F) -> F:
    """Adds the options that choose which settings a command uses."""
    return _config(_outpost(_state_dir(command)))


json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object per line."
)
csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a header row.")
limit_option = click.option(
    "--limit",
    type=click.IntRange(0, 2**62),
    metavar="N",
    help="Print at most N rows; 0 prints all.  "
    f"[default: all, or {SCREENFUL} in a table on a terminal]",
)


def options_for(*parameters: "Parameter", required: bool = False) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for p in reversed(parameters):
            words = p.schema.get("enum")
            kind: Any = (
                click.Choice(words, case_sensitive=False) if isinstance(words, list) else p.read
            )
            flag = click.option(
                f"--{p.name}",
                type=kind,
                metavar=p.metavar,
                help=p.help,
                required=required,
                multiple=True,
                callback=_given_once,
            )
            command = flag(command)
        return command

    return decorate


def _given_once(_ctx: click.Context, _option: click.Parameter, values: tuple[Any, ...]) -> Any:
    """Refuses a repeated option. By default, click would silently keep the last value."""
    if len(values) > 1:
        raise click.BadParameter("is given twice, and takes one value")
    return values[0] if values else None


def one_format(**chosen: bool) -> None:
    """Raises UsageError if more than one of these flags is set."""
    names = [f"--{name}" for name, is_on in chosen.items() if is_on]
    if len(names) > 1:
        raise click.UsageError(f"{' and '.join(names)} do not go together")


def seconds(value: str) -> float:
    if not 0.001 <= float(value) <= 3600:
        raise ValueError("expected seconds, from 0.001 to 3600")
    return float(value)
