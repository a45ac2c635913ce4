import contextlib
import sys
from functools import partial
from typing import BinaryIO

import click

from pipeline.broker.connection import Broker
from pipeline.settings.load import load
from pipeline.telemetry.model import NodeReport
from procs.cli import context
from procs.cli.options import config_option
from procs.cli.publish import checked_entries, publish_all
from procs.runtime import run_record
from procs.supervisor import boot
from procs.supervisor.loop import Job


@click.command("run", epilog="Example: logmq run --input attempts.ndjson --drain")
@click.option("--input", "file", type=click.File("rb"), help="Publish this file first.")
@click.option("--drain", is_flag=True, help="Exit once every entry is finished.")
@config_option
def command(file: BinaryIO | None, drain: bool) -> None:
    """Run the service. SIGTERM or Ctrl-C stops it cleanly; SIGHUP reloads the settings."""
    settings_file = context.settings_file()
    env = context.environment()
    load_settings = partial(load, settings_file, env)
    record_settings = partial(run_record.write, file=settings_file, env=env)
    settings = context.load_settings(serving=True)
    shows_progress = drain and sys.stderr.isatty()
    with contextlib.ExitStack() as stack:
        checked = stack.enter_context(checked_entries(file, settings)) if file else None

        def publish_input(broker: Broker) -> None:
            if checked:
                publish_all(broker, checked)
            stack.close()

        on_report = _show_progress if shows_progress else lambda report: None
        job = Job(
            load_settings=load_settings,
            before_start=publish_input,
            on_report=on_report,
            until_drained=drain,
            on_settings=record_settings,
        )
        boot.run(settings, job)
    if shows_progress:
        click.echo("\r\x1b[K", err=True, nl=False)


def _show_progress(report: NodeReport) -> None:
    left = report.depth.backlog + report.depth.pending
    rate = report.rates["entries_acked"]
    line = f"{report.total('entries_acked'):,} done, {left:,} left, {rate:,.0f} a second"
    click.echo(f"\r\x1b[K{line}", err=True, nl=False)
