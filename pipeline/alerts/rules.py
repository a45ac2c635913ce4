"""The section [alerts], and the form in which the ledger is given it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from pipeline.common.section import CountOrOff, Seconds, Section
from pipeline.entry.parsing import SEPARATOR, Entry, destination_key


class AlertSettings(Section, frozen=True):
    consecutive_failures: CountOrOff = 100
    thresholds: tuple[Annotated[int, Meta(ge=1, le=100)], ...] = (50, 70, 90, 100)
    auto_disable: bool = False
    retry_limit: CountOrOff = 10
    exhausted_window: Seconds = 3600
    exhausted_scope: Literal["event", "destination"] = "event"


class Level(Struct, frozen=True):
    threshold: int  # in percent
    failures: int  # the streak that reaches it


class Rules(Struct, frozen=True):
    max: int
    levels: list[Level]  # lowest first
    auto_disable: bool
    exhausted_window_ms: int


def make_rules(alerts: AlertSettings) -> Rules:
    most = alerts.consecutive_failures
    levels = [Level(t, -(-t * most // 100)) for t in sorted({*alerts.thresholds, 100})]
    return Rules(most, levels, alerts.auto_disable, round(alerts.exhausted_window * 1000))


def exhausted_scope(alerts: AlertSettings, entry: Entry) -> str:
    """For a failure past its last retry, the scope that gets one alert in a window; else empty."""
    if not (entry.eligible_for_retry and 0 < alerts.retry_limit < entry.attempt_number):
        return ""
    scope = destination_key(entry.tenant_id, entry.destination_id)
    return f"{scope}{SEPARATOR}{entry.event_id}" if alerts.exhausted_scope == "event" else scope
