"""Works out the alert rules for each destination, in the form that the Lua scripts read.

The scripts read the fields of these structs by name.
"""

from functools import lru_cache

from msgspec import Struct

from pipeline.alerts.index import RuleIndex
from pipeline.alerts.settings import AlertSettings
from pipeline.entry.parsing import SEPARATOR, Entry, destination_key

_CACHED_DESTINATIONS = 2**15


class Threshold(Struct, frozen=True):
    """A streak of `failures` reaches `percent` of `consecutive_failures`."""

    percent: int
    failures: int


class Rate(Struct, frozen=True):
    """The failure-rate rule. It applies once the window holds at least `min_attempts` attempts."""

    percent: float
    window_ms: int
    min_attempts: int


class Widespread(Struct, frozen=True):
    """The rule for a widespread failure, which is the same for all destinations."""

    percent: float
    tenants: int
    max_ms: int


class Rules(Struct, frozen=True, omit_defaults=True):
    max: int
    # A streak is counted up to this length. That is `max`, or 1 if only `failing_for` is on, since
    # that rule needs to know whether there is a streak.
    counted: int
    # The lowest threshold comes first.
    thresholds: list[Threshold]
    auto_disable: bool
    exhausted_window_ms: int
    failing_for_ms: int | None = None
    rate: Rate | None = None
    disable_after_ms: int | None = None
    recover_after_ms: int | None = None


class Rulebook:
    """Holds one set of rules for [alerts], followed by one for each of [[alerts.rules]].

    `index_for(tenant_id, destination_id)` returns a destination's index in both lists.
    """

    def __init__(self, alerts: AlertSettings) -> None:
        self.settings = alerts.variants()
        self.rules = [_make_rules(variant) for variant in self.settings]
        self.widespread = widespread_rule(alerts)
        self._index = RuleIndex(alerts.rules)
        self.index_for = lru_cache(_CACHED_DESTINATIONS)(self._find_index)

    def rules_for(self, tenant_id: str, destination_id: str) -> Rules:
        return self.rules[self.index_for(tenant_id, destination_id)]

    def exhausted_scope(self, entry: Entry) -> str:
        """Returns the key by which `exhausted_retries` alerts are limited to one in a window.

        Returns "" unless the attempt's number is past `retry_limit` and its event may be retried.
        """
        if not entry.eligible_for_retry:
            return ""
        alerts = self.settings[self.index_for(entry.tenant_id, entry.destination_id)]
        if not 0 < alerts.retry_limit < entry.attempt_number:
            return ""
        scope = destination_key(entry.tenant_id, entry.destination_id)
        return f"{scope}{SEPARATOR}{entry.event_id}" if alerts.exhausted_scope == "event" else scope

    def _find_index(self, tenant_id: str, destination_id: str) -> int:
        found = self._index.first(tenant_id, destination_id)
        return 0 if found is None else found + 1


def widespread_rule(alerts: AlertSettings) -> Widespread | None:
    max_ms = round(alerts.widespread_max * 1000)
    rule = Widespread(alerts.widespread_percent, alerts.widespread_tenants, max_ms)
    return rule if rule.percent else None


def _ms_unless_off(seconds: float) -> int | None:
    return round(seconds * 1000) if seconds else None


def _make_rules(alerts: AlertSettings) -> Rules:
    max_failures = alerts.consecutive_failures
    percents = sorted({*alerts.thresholds, 100}) if max_failures else []
    # The number of failures is rounded up: 50 % of 5 failures is reached at 3.
    thresholds = [Threshold(percent, -(-percent * max_failures // 100)) for percent in percents]
    rate = Rate(alerts.failure_rate, round(alerts.rate_window * 1000), alerts.rate_min_attempts)
    return Rules(
        max=max_failures,
        counted=max_failures or int(alerts.failing_for > 0),
        thresholds=thresholds,
        auto_disable=alerts.auto_disable,
        exhausted_window_ms=round(alerts.exhausted_window * 1000),
        failing_for_ms=_ms_unless_off(alerts.failing_for),
        rate=rate if rate.percent else None,
        disable_after_ms=_ms_unless_off(alerts.disable_after),
        recover_after_ms=_ms_unless_off(alerts.recover_after),
    )
