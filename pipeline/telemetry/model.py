"""A child's heartbeat, and the report that the supervisor makes of them all."""

from msgspec import Struct

from pipeline.sinks.interface import Sizing

CounterKey = tuple[str, ...]  # a name from COUNTERS, then a value for each of its labels

COUNTERS: dict[str, tuple[str, tuple[str, ...]]] = {
    "entries_read": ("Entries read from the broker, retries aside.", ()),
    "entries_saved": ("Entries written to the log store, copies included.", ()),
    "entries_judged": ("Entries that passed a shard, retries aside.", ()),
    "entries_acked": ("Entries acked as done.", ()),
    "entries_nacked": ("Passes that left an entry waiting in the broker.", ()),
    "entries_trimmed": ("Pending entries that someone removed from the stream.", ()),
    "entries_erased": ("Entries dropped unsaved, since their tenant was erased.", ()),
    "entries_expired": ("Rows deleted by retention.", ()),
    "dead_letters": ("Dead letters written.", ()),
    "alerts": ("Alerts raised.", ("topic",)),
    "store_busy_seconds": ("Time spent writing to the log store.", ()),
    "shard_redis_seconds": ("Time that the shards spent waiting for verdicts.", ()),
    "shard_order_seconds": ("Time that they waited for other nodes to judge.", ()),
    "sink_requests": ("Requests or writes made.", ("sink",)),
    "sink_accepted": ("Events that a sink accepted.", ("sink",)),
    "sink_failed": ("Events in sends that failed.", ("sink",)),
    "sink_deferred": ("Events left to wait in the broker, unsent.", ("sink", "reason")),
    "sink_dropped": ("Events dropped.", ("sink", "reason")),
    "intake_accepted": ("Entries that the intake put on the stream.", ("protocol",)),
    "intake_refused": ("Requests, lines or connections that it refused.", ("protocol", "reason")),
    "intake_dropped": ("Entries that the intake dropped.", ("protocol", "reason")),
    "api_requests": ("Requests that the read API answered.", ("status",)),
    "source_received": ("Messages taken from the source's queue.", ()),
    "source_acked": ("Messages acked there.", ()),
    "source_rejected": ("Messages rejected to its dead-letter queue.", ()),
    "restarts": ("Times that a process died or hung.", ("role",)),
}


class WindowState(Struct):
    held: int = 0
    limit: int = 0
    bytes: int = 0
    byte_limit: int = 0
    exhausted: bool = False


class Depth(Struct):
    at: float = 0  # on the monotonic clock, which a host's processes share
    backlog: int = 0
    pending: int = 0
    dead: int = 0
    oldest_age: float = 0
    parked: dict[str, int] = {}
    primary: tuple[str, int] | str = ""  # the server that has the stream


class SinkState(Struct):
    waiting: int = 0
    sending: int = 0
    requests: int = 0
    saturated: bool = False
    behind: bool = False
    circuit_open: bool = False
    buffered: int = 0
    buffer_bytes: int = 0
    buffer_full: bool = False
    buffer_uncounted: bool = False  # It may hold more: it is not open, or is being recovered.
    buffer_down: bool = False  # It is in an outage that keeps it from being counted.
    last_error: str = ""
    limit: int = 0  # the requests at once that its pace allows
    rate_limit: float | None = None  # the requests a second that it allows
    limited_by: str = "concurrency"  # or rate_limit, queueing, or the sink's refusal

    @property
    def may_hold_events(self) -> bool:
        """On this node."""
        return bool(self.waiting or self.sending or self.buffered or self.buffer_uncounted)


class SourceState(Struct):
    name: str
    backlog: int
    is_counted: bool = True  # If its broker will not say, `backlog` is 0.
    held: int = 0  # taken, and not yet acked
    waiting_bytes: int = 0
    dead_bytes: int = 0  # of those
    is_full: bool = False  # paused at max_waiting_bytes
    is_taking: bool = False
    is_empty: bool = False
    rejected: int = 0  # since the node started


class Outage(Struct, frozen=True):
    error: str
    needs_person: bool


class Heartbeat(Struct):
    at: float = 0
    cpu: float = 0  # the share of a core used since the last heartbeat
    counts: list[tuple[CounterKey, float]] = []  # since the last heartbeat
    outages: dict[str, Outage] = {}
    warnings: list[str] = []
    window: WindowState | None = None
    depth: Depth | None = None
    sinks: dict[str, SinkState] = {}
    source: SourceState | None = None
    is_saving: bool = False  # The store has answered, and is in no outage.
    suspects: list[str] | None = None  # see flow/quarantine.py
    failure: tuple[int, str] | None = None  # the exit code and cause, in its last heartbeat


class ProcessReport(Struct):
    role: str
    index: int
    pid: int
    cpu: float


class SinkReport(SinkState, kw_only=True):
    name: str
    client: str
    when_full: str
    concurrency: int
    share: int
    parked: int = 0
    rate: float = 0
    accepted: int = 0
    failed: int = 0
    dropped: int = 0
    is_failing: bool = False  # whether its latest sends have all failed

    @property
    def is_owed_anything(self) -> bool:
        return bool(self.parked) or self.may_hold_events

    @property
    def is_paced(self) -> bool:
        """Whether the limit in force is the sink's own, and not a setting."""
        return self.limited_by not in ("concurrency", "rate_limit")

    @property
    def limit_words(self) -> str:
        if rate := self.rate_limit:
            return f"{rate:,.0f}/s" if rate >= 10 else f"{rate:.2g}/s"
        return f"{self.limit:,} at once"

    @property
    def state(self) -> str:
        if self.buffer_down:
            return "buffer down"
        if self.circuit_open:
            return "circuit open"
        if self.buffer_full:
            return "buffer full"
        if self.behind:
            return "behind"
        if self.is_failing:
            return "failing"
        return "retrying" if self.parked else "ok"


class NodeReport(Struct):
    node: str
    pid: int
    version: str
    state: str  # starting, ready, restarting, reloading or stopping
    uptime: float
    cores: int
    batch_size: int
    processes: list[ProcessReport]
    window: WindowState
    depth: Depth
    sinks: list[SinkReport]
    outages: dict[str, str]
    totals: list[tuple[CounterKey, float]]
    rates: dict[str, float]  # a second, lately, by counter name
    sizings: dict[str, Sizing] = {}  # by sink
    source: SourceState | None = None
    needs_person: list[str] = []  # those of `outages` that waiting will not end
    warnings: list[str] = []

    @property
    def is_held_up(self) -> bool:
        """Whether what a source took now could only wait."""
        stuck = [s for s in self.sinks if (s.behind or s.buffer_full) and not s.rate]
        is_out = not self.outages.keys().isdisjoint(("redis", "store", "stages"))
        return is_out or any(sink.when_full == "block" for sink in stuck)

    def total(self, name: str) -> int:
        return round(sum(value for key, value in self.totals if key[0] == name))
