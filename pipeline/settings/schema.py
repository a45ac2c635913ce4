"""All the settings. A part of logmq that has a section defines it; the rest are here."""

import os
from collections import Counter
from typing import Annotated, Literal
from urllib.parse import quote

from msgspec import Meta

from pipeline.alerts.rules import AlertSettings
from pipeline.broker.settings import BrokerSettings, RedisSettings
from pipeline.common.section import MIB, Bytes, Count, Name, Processes, Seconds, Section, require
from pipeline.settings.listeners import IntakeSettings, MetricsSettings
from pipeline.sinks.interface import SinkSettings
from pipeline.store.settings import StoreSettings


class BatchSettings(Section, frozen=True):
    size: Annotated[int, Meta(ge=1, le=10**6)] = 1000
    bytes: Bytes = 16 * MIB
    timeout: Seconds = 0.05
    idle_timeout: Seconds = 0.01


class ProcsSettings(Section, frozen=True):
    shards: Processes | None = None  # None: derived, in sizing.py
    delivery: Processes | None = None


class FlowSettings(Section, frozen=True):
    window: Count | None = None
    window_bytes: Bytes | None = None


class LogSettings(Section, frozen=True):
    level: Literal["debug", "info", "warning", "error"] = "info"


class Settings(Section, frozen=True):
    state_dir: Name = ".logmq"
    deployment_id: str = ""
    shutdown_timeout: Seconds = 30
    redis: RedisSettings = RedisSettings()
    broker: BrokerSettings = BrokerSettings()
    store: StoreSettings = StoreSettings()
    batch: BatchSettings = BatchSettings()
    procs: ProcsSettings = ProcsSettings()
    flow: FlowSettings = FlowSettings()
    alerts: AlertSettings = AlertSettings()
    sinks: tuple[SinkSettings, ...] = ()
    intake: IntakeSettings = IntakeSettings()
    metrics: MetricsSettings = MetricsSettings()
    log: LogSettings = LogSettings()

    @property
    def store_url(self) -> str:
        return self.store.url or f"sqlite:///{quote(os.fsencode(self.state_dir))}/logs.sqlite"

    def validate(self, where: str) -> None:
        """Only what spans sections."""
        for name, count in Counter(sink.name for sink in self.sinks).items():
            require(count == 1, f"sinks: the name {name} is used {count} times; it must be unique")
        listeners = [a for a in (self.intake.tcp, self.intake.http, self.metrics.listen) if a]
        require(
            len(set(listeners)) == len(listeners),
            "intake.tcp, intake.http and metrics.listen: each needs its own port",
        )
