import select
import time

import click

from pipeline.common import hints
from pipeline.errors import LogmqError
from pipeline.events.sample import sample_alert
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.guarded import GuardedTransport
from pipeline.sinks.interface import Transport
from procs.cli import context, output
from procs.cli.options import config_option, json_option


@click.group("sinks", epilog="Example: logmq sinks test chat")
@config_option
def command() -> None:
    """Test the sinks in the settings."""


@command.command("test", epilog="Example: logmq sinks test chat")
@click.argument("name")
@click.option(
    "--recovered", is_flag=True, help="Send a recovery, which closes the test's incident."
)
@json_option
@config_option
def test(name: str, recovered: bool, as_json: bool) -> None:
    """Send one made-up alert straight to a sink, and print the reply. Nothing is saved."""
    settings = context.load_settings(serving=True)
    hints.set_console_url(settings.api.public_url)
    sink = context.find_sink(settings, name)
    now_ms = time.time_ns() // 10**6
    began = time.monotonic()
    event = sample_alert(sink, settings.deployment_id, now_ms, recovered=recovered)
    result = _send(GuardedTransport(sink, 1), event)
    is_accepted = result.outcome is Outcome.ACCEPTED
    seconds = round(time.monotonic() - began, 3)
    if as_json:
        fields = {"sink": name, "accepted": is_accepted, "reply": result.reply, "seconds": seconds}
        output.write_json([fields])
    if not is_accepted:
        raise LogmqError(f"sink {name} did not accept it: {result.reply}")
    if not as_json:
        output.say(f"sink {name} accepted it in {seconds * 1000:,.0f} ms: {result.reply}")
        if sink.keeps_incidents and not recovered:
            output.note("that opened an incident; to close it, run this again with --recovered")


def _send(transport: Transport, event: Event) -> Result:
    transport.start([[event]], time.monotonic())
    while not (sent := transport.collect(time.monotonic())):
        select.select([transport], [], [], min(max(0, transport.wake_at() - time.monotonic()), 1))
    return sent[0][1]
