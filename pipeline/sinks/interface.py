"""What a type of sink provides: its settings, its sizing and its transport."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Protocol

from msgspec import Meta, Struct

from pipeline.common.section import MIB, Bytes, Count, Seconds, Timeout, require
from pipeline.events.routes import Route
from pipeline.flow.work import Event, Outcome, Result

# A `Sent` is a batch whose send has ended, and the result of that send.
Sent = tuple[list[Event], Result]
TIMED_OUT = Result(Outcome.FAILED, "timeout", is_overload=True)
# A result quotes at most this much of a sink's refusal.
MAX_SHOWN_REPLY_BYTES = 200


class Transport(Protocol):
    """Sends batches of events to one sink.

    No method blocks. When the sink fails or refuses, the transport reports a result and does not
    raise.
    """

    def start(self, batches: Sequence[list[Event]], now: float) -> None: ...

    def collect(self, now: float) -> list[Sent]:
        """Returns the sends that have ended. Each batch that was started is returned once."""

    def fileno(self) -> int:
        """Returns a descriptor that is readable when `collect` has work to do."""

    def wake_at(self) -> float:
        """Returns the time at which to call `collect` even if the descriptor is not readable."""

    def close_idle(self) -> None:
        """Closes at least the connections that have not been used since the last call."""


class Advice(Struct, frozen=True):
    """What to tell an operator about a bottleneck, and the setting that lifts it, if any."""

    setting: str | None
    words: str


class Sizing(Struct, frozen=True):
    """Describes what a transport can do. The derived sizes and the advice follow from this."""

    # `status` shows this name.
    client: str
    # One process with a core to itself can make about this many requests a second.
    rate: int
    # This applies if the sink's settings leave `batch_lines` out.
    batch_lines: int = 1
    # If each request needs a thread, a process gains nothing from more than this many at once.
    threads: int | None = None
    # A serial transport makes one write at a time, to something on this host.
    serial: bool = False
    # A transport that remembers earlier sends must run in one process, so that it gets their
    # retries.
    one_process: bool = False
    when_slow: Advice = Advice("concurrency", "raise its concurrency or batch_lines")
    when_cpu_bound: Advice | None = None


class SinkSettings(Route, frozen=True, tag_field="type"):
    """The settings that every type of sink has.

    A subclass adds its own, and its `tag` is the value of `type` that selects it.
    """

    timeout: Timeout = 5
    # If `concurrency` is None, logmq derives it. A `rate_limit` of 0 means no limit.
    concurrency: Count | None = None
    rate_limit: Annotated[float, Meta(ge=0, le=10**9)] = 0
    when_full: Literal["defer", "block", "drop"] = "defer"
    buffer: Literal["memory", "disk"] = "memory"
    buffer_reliable: bool = True
    buffer_bytes: Bytes = 1024 * MIB
    batch_lines: Annotated[int, Meta(ge=1, le=10**6)] | None = None
    batch_bytes: Bytes = MIB
    batch_timeout: Seconds = 0.05
    batch_idle_timeout: Seconds = 0
    # After this many alerts within the window, the rest go in one message. 0 turns that off.
    digest_after: Annotated[int, Meta(ge=0, le=1000)] = 0
    digest_window: Annotated[float, Meta(ge=0.1, le=3600)] = 60

    @classmethod
    def defaults(cls, table: Mapping[str, object]) -> Mapping[str, object]:
        """Returns the defaults that this type overrides, given the keys that `table` sets."""
        return {}

    def validate(self, where: str) -> None:
        super().validate(where)
        require(
            not self.digest_after or (self.is_for_people and not self.keeps_incidents),
            f"{where}.digest_after: only Slack, Discord and email get digests",
        )

    def sizing(self) -> Sizing:
        raise NotImplementedError

    def open(self, requests: int) -> Transport:
        """Returns a transport that can make `requests` requests at once.

        Import a client library in this method, so that only a node that uses it pays to load it.
        """
        raise NotImplementedError

    def warnings(self) -> list[str]:
        """Returns warnings about settings that are valid, but unlikely to work well."""
        return []

    def require_single_events(self, where: str) -> None:
        problem = "this sink takes each event by itself, so it can only be 1"
        require(self.batch_lines in (None, 1), f"{where}.batch_lines: {problem}")


def ndjson(batch: Sequence[Event]) -> bytes:
    return b"\n".join([*[event.body for event in batch], b""])
