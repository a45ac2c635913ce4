"""A child's heartbeat, and the report that the supervisor builds from all the heartbeats."""

from msgspec import Struct

from pipeline.entry.partition import MAIN
from pipeline.sinks.interface import Sizing

# A counter's key is a name from COUNTERS, and then a value for each of its labels.
CounterKey = tuple[str, ...]

# Each counter has a help text and the names of its labels.
COUNTERS: dict[str, tuple[str, tuple[str, ...]]] = {
    "entries_read": ("Entries read from the broker, not counting retries.", ()),
    "entries_saved": ("Entries written to the log store, including duplicates.", ()),
    "entries_judged": ("Entries checked against the alert rules, not counting retries.", ()),
    "entries_moved": ("Entries passed on to the partition that they belong to.", ()),
    "entries_acked": ("Entries acked as done.", ()),
    "entries_nacked": ("Times that an entry was left in the broker for a retry.", ()),
    "entries_trimmed": ("Pending entries that someone removed from the stream.", ()),
    "entries_erased": ("Entries dropped unsaved, since their tenant was erased.", ()),
    "entries_expired": ("Rows deleted by retention.", ()),
    "dead_letters": ("Dead letters written.", ()),
    "attempts": ("Delivery attempts that were judged, each counted once.", ("status",)),
    "alerts": ("Alerts raised.", ("topic",)),
    "store_busy_seconds": ("Time spent writing to the log store.", ()),
    "shard_redis_seconds": ("Time that the shards spent waiting for verdicts.", ()),
    "shard_order_seconds": ("Time that the shards waited for other nodes to judge.", ()),
    "sink_requests": ("Requests or writes made to a sink.", ("sink",)),
    "sink_accepted": ("Events that a sink accepted.", ("sink",)),
    "sink_failed": ("Events in sends that failed.", ("sink",)),
    "sink_deferred": ("Events left to wait in the broker, unsent.", ("sink", "reason")),
    "sink_dropped": ("Events dropped instead of being sent to a sink.", ("sink", "reason")),
    "intake_accepted": ("Entries that the intake put on the stream.", ("protocol",)),
    "intake_refused": (
        "Requests, lines or connections that the intake refused.",
        ("protocol", "reason"),
    ),
    "intake_dropped": ("Entries that the intake dropped.", ("protocol", "reason")),
    "api_requests": ("Requests that the read API answered.", ("status",)),
    "source_received": ("Messages taken from the source's queue.", ()),
    "source_acked": ("Messages acked in the source's queue.", ()),
    "source_rejected": ("Messages rejected to the source's dead-letter queue.", ()),
    "restarts": ("Times that a process died or hung.", ("role",)),
}


class WindowState(Struct):
    held: int = 0
    limit: int = 0
    bytes: int = 0
    byte_limit: int = 0
    exhausted: bool = False


class Depth(Struct):
    at: float = 0  # This is on the monotonic clock, which all of a host's processes share.
    partition: int = MAIN
    backlog: int = 0
    pending: int = 0
    dead: int = 0
    oldest_age: float = 0
    parked: dict[str, int] = {}
    disabled: int | None = None  # So many destinations are disabled.
    is_widespread: bool = False
    node_count: int = 0  # So many running nodes serve the stream.
    primary: tuple[str, int] | str = ""  # This is the Redis server that has the stream.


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
    # The buffer may hold more than `buffered`, since it is not open or is being recovered.
    buffer_uncounted: bool = False
    buffer_down: bool = False  # An outage keeps the buffer from being counted.
    gathered: int = 0  # So many alerts wait for the next digest.
    last_error: str = ""
    limit: int = 0  # Pacing allows this many requests in flight.
    rate_limit: float | None = None  # Pacing allows this many requests a second.
    # This is "concurrency", "rate_limit", "queueing", or a refusal such as "HTTP 429".
    limited_by: str = "concurrency"

    @property
    def may_hold_events(self) -> bool:
        """Whether this node may have events for the sink, in memory or in its disk buffer."""
        return bool(self.waiting or self.sending or self.buffered or self.buffer_uncounted)


class SourceState(Struct):
    name: str
    backlog: int
    # If the queue's broker gives no count, this is false and `backlog` is 0.
    is_counted: bool = True
    # If the broker never gives a count, this says so in words.
    why_uncounted: str = ""
    held: int = 0  # So many messages have been taken from the queue, and not yet acked.
    waiting_bytes: int = 0
    dead_bytes: int = 0  # Dead letters make up this much of `waiting_bytes`.
    is_full: bool = False  # The source is paused, since it has reached source.max_waiting_bytes.
    is_taking: bool = False
    is_empty: bool = False
    rejected: int = 0  # This counts from the node's start.


class Outage(Struct, frozen=True):
    error: str
    needs_person: bool


class Heartbeat(Struct):
    at: float = 0
    cpu: float = 0  # The process has used this share of a core since its last heartbeat.
    counts: list[tuple[CounterKey, float]] = []  # These are increases since the last heartbeat.
    outages: dict[str, Outage] = {}
    warnings: list[str] = []
    window: WindowState | None = None
    depths: list[Depth] = []
    sinks: dict[str, SinkState] = {}
    source: SourceState | None = None
    is_saving: bool = False  # The store has answered, and is in no outage.
    # These entries are suspected if the stages crash now. See pipeline/flow/quarantine.py.
    suspects: list[str] | None = None
    # A child that fails puts its exit code and the cause in its last heartbeat.
    failure: tuple[int, str] | None = None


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
    is_failing: bool = False  # The sink's latest sends have all failed.

    @property
    def has_unsent_events(self) -> bool:
        return bool(self.parked) or self.may_hold_events

    @property
    def is_paced(self) -> bool:
        """Whether the limit in force comes from the sink's replies, and not from a setting."""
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
        if self.gathered:
            return "gathering"
        return "retrying" if self.parked else "ok"


class NodeReport(Struct):
    node: str
    pid: int
    version: str
    state: str  # The state is "starting", "ready", "restarting", "reloading" or "stopping".
    uptime: float
    cores: int
    batch_size: int
    processes: list[ProcessReport]
    window: WindowState
    depth: Depth
    sinks: list[SinkReport]
    outages: dict[str, str]
    totals: list[tuple[CounterKey, float]]
    rates: dict[str, float]  # By counter name, this has the recent increase per second.
    sizings: dict[str, Sizing]  # Each sink's sizing is under its name.
    source: SourceState | None = None
    needs_person: list[str] = []  # These name the outages that will last until a person acts.
    warnings: list[str] = []
    # If there are several partitions, this has each one's depth.
    partitions: dict[int, Depth] = {}
    served_count: int = 1

    @property
    def is_held_up(self) -> bool:
        """Whether the node can finish no new entry now, so that a source should take none."""
        stuck = [s for s in self.sinks if (s.behind or s.buffer_full) and not s.rate]
        has_outage = not self.outages.keys().isdisjoint(("redis", "store", "stages"))
        return has_outage or any(sink.when_full == "block" for sink in stuck)

    def total(self, name: str) -> int:
        return round(sum(value for key, value in self.totals if key[0] == name))
