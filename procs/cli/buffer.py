from pathlib import Path

import click

from pipeline.errors import LogmqError
from pipeline.questions.parameters import text
from pipeline.sinks.buffer import disk
from pipeline.sinks.buffer.survey import survey_buffers
from procs.cli import context, output
from procs.cli.options import config_option, json_option
from procs.runtime.state_dir import StateDir


@click.group("buffer", invoke_without_command=True, epilog="Example: logmq buffer export ops")
@json_option
@config_option
@click.pass_context
def command(ctx: click.Context, as_json: bool) -> None:
    """List or export this node's disk buffers. With no command, list them."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_buffers, as_json=as_json)


@command.command("list", epilog="Example: logmq buffer list --json")
@json_option
@config_option
def list_buffers(as_json: bool) -> None:
    """List the disk buffers, including any that are damaged or whose sink is gone."""
    settings = context.load_settings()
    state = StateDir(settings)
    state.require()
    found = survey_buffers(state.buffers, settings.sinks)
    if as_json:
        output.write_json(found)
        return
    rows = (
        (b.sink, b.state, "?" if b.events is None else b.events, output.size(b.bytes), b.path)
        for b in found
    )
    output.table(("SINK", "STATE", "EVENTS", "SIZE", "PATH"), rows, f"no buffer in {state.buffers}")


@command.command("export", epilog="Example: logmq buffer export ops > events.ndjson")
@click.argument("sink", type=text)
@config_option
def export(sink: str) -> None:
    """Print a buffer's events as NDJSON, oldest first. The buffer is not changed.

    SINK is a sink's name, or the path of a damaged buffer. From a damaged buffer, every event that
    is still intact is printed.
    """
    settings = context.load_settings()
    buffers = StateDir(settings).buffers
    path = disk.buffer_path(buffers, sink)
    if not path.exists() and "/" in sink:
        path = Path(sink)
    if not path.exists():
        names = sorted({found.sink for found in survey_buffers(buffers, settings.sinks)})
        raise LogmqError(
            f"there is no buffer at {path}; these sinks have one: {', '.join(names) or 'none'}"
        )
    output.write_lines(row.body for row in disk.export(path))
