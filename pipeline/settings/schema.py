"""The schema of all settings. Each part of logmq defines its own section, and the rest are here."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from pipeline.alerts.settings import AlertSettings
from pipeline.broker.keys import name_keys
from pipeline.broker.settings import BrokerSettings, RedisSettings
from pipeline.common.section import MIB, Bytes, Count, Name, Processes, Seconds, Section, require
from pipeline.flow.batching import Triggers
from pipeline.mode import Mode
from pipeline.outpost.settings import OutpostSettings
from pipeline.settings.listeners import ApiSettings, IntakeSettings, MetricsSettings
from pipeline.sinks.interface import SinkSettings
from pipeline.sources.settings import SourceSettings
from pipeline.store.settings import StoreSettings


class BatchSettings(Section, frozen=True):
    size: Annotated[int, Meta(ge=1, le=10**6)] = 1000
    bytes: Bytes = 16 * MIB
    timeout: Seconds | None = None
    idle_timeout: Seconds | None = None

    @property
    def is_eager(self) -> bool:
        """Whether a batch is also saved as soon as the store is idle, before any timeout."""
        return self.timeout is None and self.idle_timeout is None

    def triggers(self) -> Triggers:
        timeout = 0.05 if self.timeout is None else self.timeout
        idle_timeout = 0.01 if self.idle_timeout is None else self.idle_timeout
        return Triggers(self.size, self.bytes, timeout, idle_timeout)


class ProcsSettings(Section, frozen=True):
    # sizing.py derives a count that is None.
    shards: Processes | None = None
    delivery: Processes | None = None


class FlowSettings(Section, frozen=True):
    window: Count | None = None
    window_bytes: Bytes | None = None


class LogSettings(Section, frozen=True):
    level: Literal["debug", "info", "warning", "error"] = "info"


class OutpostOrigins(Struct, frozen=True):
    """The origins of the settings that came from Outpost's variables, and warnings about them."""

    # This maps a dotted key, such as "redis.url", to the variables that gave its value.
    origins: dict[str, str] = {}
    warnings: tuple[str, ...] = ()

    def explain(self, text: str) -> str:
        """Returns an error message with the origin of each of Outpost's settings that it names."""
        notes = [
            f"{key} is from {origin}"
            for key, origin in self.origins.items()
            if key in text or re.sub(r"\d+]", "]", key) in text
        ]
        return f"{text} ({'; '.join(notes)})" if notes else text


class Settings(Section, frozen=True):
    state_dir: Name = ".logmq"
    deployment_id: str = ""
    shutdown_timeout: Seconds = 30
    redis: RedisSettings = RedisSettings()
    broker: BrokerSettings = BrokerSettings()
    source: SourceSettings = SourceSettings()
    store: StoreSettings = StoreSettings()
    batch: BatchSettings = BatchSettings()
    procs: ProcsSettings = ProcsSettings()
    flow: FlowSettings = FlowSettings()
    alerts: AlertSettings = AlertSettings()
    sinks: tuple[SinkSettings, ...] = ()
    intake: IntakeSettings = IntakeSettings()
    api: ApiSettings = ApiSettings()
    metrics: MetricsSettings = MetricsSettings()
    log: LogSettings = LogSettings()
    outpost: OutpostSettings = OutpostSettings()
    # This is not a setting. `load` fills it in.
    from_outpost: OutpostOrigins = OutpostOrigins()

    @property
    def batching(self) -> BatchSettings:
        """The section [batch], with the store's own defaults if it has any."""
        batch = self.batch
        if (default := self.mode.store.batch_timeout) is None:
            return batch
        timeout = default if batch.timeout is None else batch.timeout
        return replace(batch, timeout=timeout, idle_timeout=batch.idle_timeout or 0)

    @property
    def mode(self) -> Mode:
        """What differs between logmq by itself and logmq under --outpost."""
        kind: Callable[..., Mode] = Mode
        if self.outpost.enabled:
            from pipeline.outpost.mode import OutpostMode

            kind = partial(OutpostMode, outpost=self.outpost, deployment_id=self.deployment_id)
        return kind(
            state_dir=self.state_dir,
            store_url=self.store.url,
            store_ca_file=self.store.ca_file,
            alerts=self.alerts,
            ordered_sinks=[sink.name for sink in self.sinks if sink.ordered],
        )

    def validate(self, where: str) -> None:
        """Checks the rules that involve more than one section."""
        name_keys(self.redis, self.broker)
        for name, count in Counter(sink.name for sink in self.sinks).items():
            require(count == 1, f"sinks: the name {name} is used {count} times; it must be unique")
        mode = self.mode
        listeners = {
            "intake.tcp": self.intake.tcp,
            "intake.http": self.intake.http,
            "metrics.listen": self.metrics.listen,
            "outpost.health": mode.health_address,
            "api.listen": self.api.listen,
        }
        for (one, address), (other, other_address) in combinations(listeners.items(), 2):
            is_shared = address and address == other_address
            require(not is_shared, f"{one} and {other}: each needs its own port")
        mode.check()
