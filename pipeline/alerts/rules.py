"""The rules that each destination is judged by, in the form in which the ledger is given them."""

from functools import lru_cache

from msgspec import Struct

from pipeline.alerts.index import RuleIndex
from pipeline.alerts.settings import AlertSettings
from pipeline.entry.parsing import SEPARATOR, Entry, destination_key

_REMEMBERED = 2**15  # destinations


class Level(Struct, frozen=True):
    threshold: int  # in percent
    failures: int  # the streak that reaches it


class Rate(Struct, frozen=True):
    percent: float
    window_ms: int
    least: int  # attempts


class Rules(Struct, frozen=True, omit_defaults=True):
    max: int
    counted: int  # how far a streak is counted: `failing_for` must know if there is one at all
    levels: list[Level]  # lowest first
    auto_disable: bool
    exhausted_window_ms: int
    failing_for_ms: int | None = None
    rate: Rate | None = None


class Rulebook:
    """A destination's *place* is its index in `settings` and in `rules`."""

    def __init__(self, alerts: AlertSettings) -> None:
        self.settings = alerts.variants()
        self.rules = [_make_rules(variant) for variant in self.settings]
        self._index = RuleIndex(alerts.rules)
        self.place = lru_cache(_REMEMBERED)(self._find_place)

    def rules_for(self, tenant_id: str, destination_id: str) -> Rules:
        return self.rules[self.place(tenant_id, destination_id)]

    def exhausted_scope(self, entry: Entry) -> str:
        """For a failure past its last retry, the scope that gets one alert in a window."""
        if not entry.eligible_for_retry:
            return ""
        alerts = self.settings[self.place(entry.tenant_id, entry.destination_id)]
        if not 0 < alerts.retry_limit < entry.attempt_number:
            return ""
        scope = destination_key(entry.tenant_id, entry.destination_id)
        return f"{scope}{SEPARATOR}{entry.event_id}" if alerts.exhausted_scope == "event" else scope

    def _find_place(self, tenant_id: str, destination_id: str) -> int:
        found = self._index.first(tenant_id, destination_id)
        return 0 if found is None else found + 1


def _make_rules(alerts: AlertSettings) -> Rules:
    most = alerts.consecutive_failures
    levels = [Level(t, -(-t * most // 100)) for t in sorted({*alerts.thresholds, 100}) if most]
    rate = Rate(alerts.failure_rate, round(alerts.rate_window * 1000), alerts.rate_min_attempts)
    return Rules(
        most,
        most or int(alerts.failing_for > 0),
        levels,
        alerts.auto_disable,
        round(alerts.exhausted_window * 1000),
        round(alerts.failing_for * 1000) if alerts.failing_for else None,
        rate if rate.percent else None,
    )
