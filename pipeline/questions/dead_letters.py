"""Describes and filters dead letters, for the commands and the console."""

from msgspec import Struct

from pipeline.broker.stream.dead_letters import DeadLetter
from pipeline.entry import malformed
from pipeline.entry.times import message_time


class Summary(Struct):
    id: str
    time: str
    reason: str
    sink: str | None
    sinks: list[str]
    tenant_id: str | None = None
    destination_id: str | None = None
    attempt_id: str | None = None


def summarise(dead_letter: DeadLetter) -> Summary:
    return Summary(
        id=dead_letter.id,
        time=message_time(dead_letter.id),
        reason=dead_letter.reason,
        sink=dead_letter.sink,
        sinks=dead_letter.sinks_given_up,
        **dead_letter.ids(),
    )


def safe_body(dead_letter: DeadLetter) -> bytes | None:
    """Returns the body without credentials, or None if it is too malformed to find those."""
    return dead_letter.body if dead_letter.sink else malformed.without_credentials(dead_letter.body)


def matches(dead_letter: DeadLetter, tenant: str | None, sink: str | None) -> bool:
    is_of_sink = sink in (None, dead_letter.sink, *dead_letter.sinks_given_up)
    return is_of_sink and (tenant is None or dead_letter.is_of_tenant(tenant))
