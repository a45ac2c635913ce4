from typing import Any

import click
import msgspec
import tomli_w

from pipeline.broker.settings import MAX_PARTITIONS
from pipeline.settings import advice
from pipeline.settings.mask import masked
from pipeline.settings.sizing import make_plan, with_derived
from procs.cli import context, output
from procs.cli.options import config_option, json_option, seconds
from procs.runtime.host import this_host


@click.command("check", epilog="Example: logmq check --config logmq.toml --latency 0.2")
@click.option(
    "--latency",
    type=seconds,
    default=0.05,
    show_default=True,
    metavar="SECONDS",
    help="How long a sink is assumed to take to reply.",
)
@click.option(
    "--rate",
    type=click.IntRange(1, MAX_PARTITIONS * advice.PARTITION_RATE),
    metavar="N",
    help="Say how many partitions N entries a second need.",
)
@click.option("--quiet", "-q", is_flag=True, help="Print nothing unless there is an error.")
@json_option
@config_option
def command(latency: float, rate: int | None, quiet: bool, as_json: bool) -> None:
    """Validate the settings offline, print them with secrets masked, and estimate throughput."""
    settings = context.load_settings(serving=True)
    if quiet:
        return
    host = this_host()
    plan = make_plan(settings, host)
    effective = masked(with_derived(settings, plan))
    limits = advice.limits(settings, plan, latency)
    warnings = advice.warnings(settings, plan) + advice.partition_warnings(
        settings, plan, host.cores
    )
    if rate:
        limits = [advice.for_rate(limit, rate) for limit in limits]
    if as_json:
        found = {"settings": effective, "limits": msgspec.to_builtins(limits), "warnings": warnings}
        output.write_json([found | {"origins": settings.from_outpost.origins}])
        return
    output.say(f"# The settings are valid: {context.settings_file() or 'no file, so the defaults'}")
    click.echo(tomli_w.dumps(_without_nulls(effective)))
    output.say("# When a batch that is not full is written or sent:")
    for wait in advice.waits(settings, plan):
        output.say(f"#   {wait}")
    if origins := settings.from_outpost.origins:
        output.say("# From Outpost's settings:")
        for key, origin in sorted(origins.items()):
            output.say(f"#   {key:<{max(map(len, origins))}}  {origin}")
    output.say(f"# Limits, for entries of 1 KB and sinks that take {latency * 1000:g} ms:")
    for limit in limits:
        output.say(f"# {'!' if limit.lift_to else ' '} {limit}")
    for warning in warnings:
        output.say(f"# ! {warning}")


def _without_nulls(value: Any) -> Any:
    """Returns the value without the keys that are None, since TOML has no null."""
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list | tuple) else value
