"""Options and argument types that several commands share."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

HELP = {"help_option_names": ["-h", "--help"]}
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _remember_config(ctx: click.Context, _option: click.Parameter, value: str | None) -> None:
    if value:
        ctx.meta["config"] = value


def _remember_outpost(ctx: click.Context, _option: click.Parameter, value: bool) -> None:
    if value:
        ctx.meta["outpost"] = True


_outpost = click.option(
    "--outpost",
    is_flag=True,
    expose_value=False,
    callback=_remember_outpost,
    help="In place of Outpost's log service, with its settings.",
)
_config = click.option(
    "--config",
    "-c",
    type=click.Path(readable=False),
    metavar="FILE",
    expose_value=False,
    callback=_remember_config,
    help="Settings; else $LOGMQ_CONFIG, else /etc/logmq/logmq.toml.",
)


def config_option(command: F) -> F:
    """Which settings it uses."""
    return _config(_outpost(command))


json_option = click.option("--json", "as_json", is_flag=True, help="One JSON object per line.")


def text(value: str) -> str:
    """An argument that is to be matched against ids, which are UTF-8."""
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError("is not UTF-8") from None
    return value


def seconds(value: str) -> float:
    if not 0.001 <= float(value) <= 3600:
        raise ValueError("expected seconds, from 0.001 to 3600")
    return float(value)


def moment(value: str) -> datetime:
    """`15m` is that long ago. A date or time with no offset is UTC, as the listings are."""
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", value):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
        given = datetime.fromisoformat(value)
    except (ValueError, OverflowError):
        raise ValueError("expected 15m, 2h, 7d, 2026-03-01 or 2026-03-01T09:00:00Z") from None
    return given if given.tzinfo else given.replace(tzinfo=UTC)
