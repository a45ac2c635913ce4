"""Every setting, with its type, bounds and default. None means derived: see sizing.py."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

MIB = 2**20
_YEAR = 365 * 86400

Seconds = Annotated[float, Meta(ge=0, le=_YEAR)]
Timeout = Annotated[float, Meta(ge=0.001, le=86400)]
Count = Annotated[int, Meta(ge=1, le=10**9)]
CountOrOff = Annotated[int, Meta(ge=0, le=10**9)]
Bytes = Annotated[int, Meta(ge=1, le=2**50)]
Processes = Annotated[int, Meta(ge=1, le=256)]
Name = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]+\Z")]


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Redis(Section, frozen=True):
    url: str = ""
    url_file: str = ""
    ca_file: str = ""
    max_memory: Annotated[int, Meta(ge=0, le=2**50)] = 0
    prefix: str = ""


class Broker(Section, frozen=True):
    stream: Name = "logmq"
    group: Name = "logmq"
    visibility_timeout: Annotated[float, Meta(ge=1, le=86400)] = 60
    max_deliveries: Count = 20
    retry_backoff: Seconds = 1
    retry_backoff_max: Seconds = 300
    dedup_ttl: Seconds = 120
    max_entry_bytes: Annotated[int, Meta(ge=1, le=256 * MIB)] = 4 * MIB


class Store(Section, frozen=True):
    url: str = ""
    url_file: str = ""
    retention_days: Annotated[float, Meta(ge=0, le=36500)] = 0


class Batch(Section, frozen=True):
    size: Annotated[int, Meta(ge=1, le=10**6)] = 1000
    bytes: Bytes = 16 * MIB
    timeout: Seconds = 0.05
    idle_timeout: Seconds = 0.01


class Procs(Section, frozen=True):
    shards: Processes | None = None
    delivery: Processes | None = None


class Flow(Section, frozen=True):
    window: Count | None = None
    window_bytes: Bytes | None = None


class Alerts(Section, frozen=True):
    consecutive_failures: CountOrOff = 100
    thresholds: tuple[Annotated[int, Meta(ge=1, le=100)], ...] = (50, 70, 90, 100)
    auto_disable: bool = False
    retry_limit: CountOrOff = 10
    exhausted_window: Seconds = 3600
    exhausted_scope: Literal["event", "destination"] = "event"


class Sink(Section, frozen=True):
    name: Name
    type: Literal["http", "file"] = "http"
    url: str = ""
    url_file: str = ""
    path: str = ""
    topics: tuple[str, ...] = ("*",)
    tenants: tuple[str, ...] = ("*",)
    destinations: tuple[str, ...] = ("*",)
    fallback: bool = False
    redact: tuple[str, ...] = ()
    secret: str | tuple[str, ...] = ()
    secret_file: str = ""
    signature: Literal["standard", "outpost"] = "standard"
    headers: dict[str, str] = {}
    ca_file: str = ""
    timeout: Timeout = 5
    client: Literal["auto", "curl", "requests"] = "auto"
    concurrency: Count | None = None
    when_full: Literal["defer", "block", "drop"] = "defer"
    buffer: Literal["memory", "disk"] = "memory"
    buffer_reliable: bool = True
    buffer_bytes: Bytes = 1024 * MIB
    batch_lines: Annotated[int, Meta(ge=1, le=10**6)] | None = None
    batch_bytes: Bytes = MIB
    batch_timeout: Seconds = 0.05
    batch_idle_timeout: Seconds = 0

    @property
    def secrets(self) -> tuple[str, ...]:
        if isinstance(self.secret, str):
            return (self.secret,) if self.secret else ()
        return self.secret


class Intake(Section, frozen=True):
    tcp: str = ""
    http: str = ""
    max_connections: Count = 1000
    window: Count = 10000
    max_backlog: Count = 1_000_000
    flow_control: bool = True
    stall_timeout: Timeout = 30
    token: str = ""
    token_file: str = ""
    tls_cert: str = ""
    tls_key: str = ""
    tls_client_ca: str = ""


class Metrics(Section, frozen=True):
    listen: str = ""


class Log(Section, frozen=True):
    level: Literal["debug", "info", "warning", "error"] = "info"


class Settings(Section, frozen=True):
    state_dir: Name = ".logmq"
    deployment_id: str = ""
    shutdown_timeout: Seconds = 30
    redis: Redis = Redis()
    broker: Broker = Broker()
    store: Store = Store()
    batch: Batch = Batch()
    procs: Procs = Procs()
    flow: Flow = Flow()
    alerts: Alerts = Alerts()
    sinks: tuple[Sink, ...] = ()
    intake: Intake = Intake()
    metrics: Metrics = Metrics()
    log: Log = Log()
