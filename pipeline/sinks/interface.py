"""What a type of sink provides: its settings, its sizing and its transport."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Protocol

from msgspec import Meta, Struct

from pipeline.common.section import MIB, Bytes, Count, Seconds, Timeout, require
from pipeline.events.routes import Route
from pipeline.flow.work import Event, Outcome, Result

Sent = tuple[list[Event], Result]
TIMED_OUT = Result(Outcome.FAILED, "timeout", is_overload=True)
REPLY_SHOWN = 200  # bytes of a refusal's words


class Transport(Protocol):
    """No method blocks, and none raises for what the sink does: that is a result."""

    def start(self, batches: Sequence[list[Event]], now: float) -> None: ...

    def collect(self, now: float) -> list[Sent]:
        """The sends that have ended. Each batch that was started comes back once."""

    def fileno(self) -> int:
        """Readable when `collect` has work to do."""

    def wake_at(self) -> float:
        """When to call `collect` even if nothing is readable."""

    def close_idle(self) -> None:
        """Closes at least the connections that have not been used since the last call."""


class Advice(Struct, frozen=True):
    setting: str | None
    words: str


class Sizing(Struct, frozen=True):
    """What a transport can do. The derived sizes and the advice follow from it."""

    client: str  # its name in `status`
    rate: int  # the requests a second of one process with a core to itself
    batch_lines: int = 1  # unless set
    threads: int | None = None  # if a request takes a thread: the most worth having in a process
    serial: bool = False  # whether it makes one write at a time, on this host
    one_process: bool = False  # whether a retry must go to the process that made the first send
    when_slow: Advice = Advice("concurrency", "raise its concurrency or batch_lines")
    when_cpu_bound: Advice | None = None


class SinkSettings(Route, frozen=True, tag_field="type"):
    """The keys that every type has. A subclass adds its own, and its `tag` is its `type`."""

    timeout: Timeout = 5
    concurrency: Count | None = None  # None: derived
    rate_limit: Annotated[float, Meta(ge=0, le=10**9)] = 0  # 0: off
    when_full: Literal["defer", "block", "drop"] = "defer"
    buffer: Literal["memory", "disk"] = "memory"
    buffer_reliable: bool = True
    buffer_bytes: Bytes = 1024 * MIB
    batch_lines: Annotated[int, Meta(ge=1, le=10**6)] | None = None
    batch_bytes: Bytes = MIB
    batch_timeout: Seconds = 0.05
    batch_idle_timeout: Seconds = 0

    @classmethod
    def defaults(cls, table: Mapping[str, object]) -> Mapping[str, object]:
        """Those that differ from its parent's, or that depend on the keys in `table`."""
        return {}

    @property
    def opens_incidents(self) -> bool:
        return False

    def sizing(self) -> Sizing:
        raise NotImplementedError

    def open(self, requests: int) -> Transport:
        """A transport for so many requests at once. Import a client library here, not before."""
        raise NotImplementedError

    def warnings(self) -> list[str]:
        """What is valid, but unlikely to work well."""
        return []

    def require_single_events(self, where: str) -> None:
        problem = "this sink takes each event by itself, so it can only be 1"
        require(self.batch_lines in (None, 1), f"{where}.batch_lines: {problem}")


def ndjson(batch: Sequence[Event]) -> bytes:
    return b"\n".join([*[event.body for event in batch], b""])
