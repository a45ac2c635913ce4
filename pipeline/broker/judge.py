"""Judges entries against their destinations' streaks. The rule itself is lua/streak.lua."""

from typing import Literal

from pipeline.broker.connection import Broker
from pipeline.entry.parsing import SEPARATOR, Entry, destination_key
from pipeline.flow.record import Record, decode_record

# "copy": another message carries this entry, or did. "parked": it already waits for its sinks.
Finding = Record | Literal["copy", "parked"]

# Redis serves nobody else while a script runs, and Lua's unpack fails near 8,000 values.
_ENTRIES_PER_CALL = 1000


class Judge:
    def __init__(self, broker: Broker) -> None:
        self._broker, self._alerts = broker, broker.settings.alerts
        most = self._alerts.consecutive_failures
        thresholds = sorted({*self._alerts.thresholds, 100})
        self._rules = {
            "max": most,
            "levels": [(percent, -(-percent * most // 100)) for percent in thresholds],
            "auto_disable": self._alerts.auto_disable,
            "exhausted_window": round(self._alerts.exhausted_window * 1000),
        }

    def judge(self, entries: list[Entry], keys: list[str]) -> dict[int, Finding]:
        """By index, the findings on all but the new entries that raise no alert.

        Calling it again with the same entries changes nothing and gives the same verdicts.
        """
        findings: dict[int, Finding] = {}
        for first in range(0, len(entries), _ENTRIES_PER_CALL):
            part = slice(first, first + _ENTRIES_PER_CALL)
            for index, text in self._broker.run("judge", self._args(entries[part], keys[part])):
                findings[first + index] = (
                    text.decode() if text in (b"copy", b"parked") else decode_record(text)
                )
        return findings

    def _args(self, entries: list[Entry], keys: list[str]) -> dict[str, object]:
        return {
            "rules": self._rules,
            "keys": keys,
            "ids": [entry.message_id for entry in entries],
            "destinations": [destination_key(e.tenant_id, e.destination_id) for e in entries],
            "stamps": [str(entry.order_ns).zfill(19) for entry in entries],
            "failed": [entry.failed for entry in entries],
            "exhausted": [entry.failed and self._exhausted_scope(entry) for entry in entries],
        }

    def _exhausted_scope(self, entry: Entry) -> str | Literal[False]:
        if not (entry.eligible_for_retry and 0 < self._alerts.retry_limit < entry.attempt_number):
            return False
        scope = destination_key(entry.tenant_id, entry.destination_id)
        if self._alerts.exhausted_scope == "event":
            return f"{scope}{SEPARATOR}{entry.event_id}"
        return scope
