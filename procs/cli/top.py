import contextlib
import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

import click
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from pipeline.broker.health.destinations import Destination
from pipeline.common.text import duration, printable
from pipeline.errors import LogmqError
from pipeline.settings.schema import Settings
from procs.cli import context
from procs.cli.options import config_option, seconds
from procs.cli.status import SINK_HEADER, describe_source, sink_cells
from procs.runtime.node_status import NodeStatus, gather_status

_BARS = "▁▂▃▄▅▆▇█"
_STAGES = {
    "taken": ("source_received", "source"),
    "read": ("entries_read", "batcher"),
    "saved": ("entries_saved", "batcher"),
    "judged": ("entries_judged", "shard"),
    "sent": ("sink_accepted", "delivery"),
    "acked": ("entries_acked", "collector"),
}
_WORST_COUNT = 5
# Two things are refreshed only this often. Finding the worst destinations reads every destination,
# and checking the settings reads every secret file.
_SLOW_REFRESH_INTERVAL = 5.0


@click.command("top", epilog="Example: logmq top --interval 2")
@click.option("--interval", type=seconds, default=1.0, metavar="SECONDS")
@config_option
def command(interval: float) -> None:
    """Show rates, the window, the sinks and the worst destinations until Ctrl-C.

    If the output is not a terminal, the command prints one frame and exits.
    """
    console = Console()
    view = _View(context.load_settings(only_reports=True), console)
    first = view.frame()
    if not sys.stdout.isatty():
        console.print(first)
        return
    live = Live(first, console=console, screen=True, auto_refresh=False)
    with contextlib.suppress(KeyboardInterrupt), live:
        while True:
            live.refresh()
            time.sleep(interval)
            live.update(view.frame())


def sparkline(values: Sequence[float], peak: float) -> str:
    return "".join(_BARS[round(value / (peak or 1) * (len(_BARS) - 1))] for value in values)


class _View:
    def __init__(self, settings: Settings, console: Console) -> None:
        self._settings = settings
        self._console = console
        self._history: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=400))
        self._worst: list[Destination] = []
        self._settings_problem: str | None = None
        self._slow_refresh_at = 0.0

    def frame(self) -> RenderableType:
        status = gather_status(self._settings, context.open_broker)
        if time.monotonic() >= self._slow_refresh_at:
            self._slow_refresh_at = time.monotonic() + _SLOW_REFRESH_INTERVAL
            self._settings_problem = context.settings_problem()
            self._find_worst()
        is_keeping_up = status.running and status.bottleneck.startswith("none")
        parts: list[RenderableType] = [
            Text(_headline(status), style="bold", no_wrap=True),
            Text(
                printable(f"bottleneck: {status.bottleneck}"),
                style="green" if is_keeping_up else "yellow",
            ),
        ]
        if status.widespread:
            parts.insert(0, Text(f"widespread {status.describe_widespread()}", style="bold red"))
        if self._settings_problem:
            parts.append(Text(printable(f"warning: {self._settings_problem}"), style="yellow"))
        if source := status.source:
            parts.append(Text(printable(f"{source.name}: {describe_source(source, True)}")))
        if status.running:
            parts += ["", self._stages(status)]
        if status.sinks:
            parts += ["", _table(SINK_HEADER, map(sink_cells, status.sinks), text_columns=2)]
        if self._worst:
            rows = [
                (d.tenant_id, d.destination_id, d.disabled_at or "-", f"{d.failures:,}")
                for d in self._worst
            ]
            header = ("TENANT", "DESTINATION", "DISABLED AT", "FAILURES")
            parts += ["", _table(header, rows, text_columns=3)]
        if self._console.is_terminal:
            parts += ["", Text("Ctrl-C quits", style="dim")]
        return Group(*parts)

    def _stages(self, status: NodeStatus) -> Table:
        stages = {name: s for name, s in _STAGES.items() if name != "taken" or status.source}
        for name, (counter, _) in stages.items():
            self._history[name].append(status.rates[counter])
        width = max(5, self._console.width - 28)
        recent = {name: list(self._history[name])[-width:] for name in stages}
        peak = max(map(max, recent.values()))
        table = Table.grid(padding=(0, 2))
        for justify in ("left", "right", "right", "left"):
            table.add_column(justify=justify, no_wrap=True)
        table.add_row("STAGE", "PER SECOND", "CPU", "", style="bold")
        for name, (counter, role) in stages.items():
            cpu = sum(process.cpu for process in status.processes if process.role == role)
            line = Text(sparkline(recent[name], peak), style="cyan")
            table.add_row(name, f"{status.rates[counter]:,.0f}", f"{cpu:.0%}", line)
        if window := status.window:
            filled = min(window.held / window.limit, 1)
            bar = ("█" * round(filled * 20)).ljust(20, "·")
            table.add_row("window", f"{window.held:,}", "", f"{bar} of {window.limit:,}")
        return table

    def _find_worst(self) -> None:
        with contextlib.suppress(LogmqError):  # The headline shows the outage.
            broker = context.open_broker(self._settings)
            ranked = self._settings.mode.open_destinations(broker).worst_first()
            self._worst = [d for d in ranked[:_WORST_COUNT] if d.failures or d.disabled_at]


def _headline(status: NodeStatus) -> str:
    if status.backlog is None:
        return f"logmq {status.state}   Redis is unreachable"
    depth = f"backlog {status.backlog:,}   pending {status.pending:,}   dead {status.dead:,}"
    return f"logmq {status.state}   {depth}   oldest {duration(status.oldest_age or 0)}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 1))
    for index, name in enumerate(header):
        if index < text_columns:
            table.add_column(name, max_width=24)
        else:
            table.add_column(name, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(printable(cell), no_wrap=True, overflow="ellipsis") for cell in row))
    return table
