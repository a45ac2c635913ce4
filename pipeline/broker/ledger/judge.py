"""Judges entries against their destinations' streaks. The rule itself is lua/streak.lua."""

from typing import Literal

from pipeline.alerts.rules import AlertSettings, exhausted_scope, make_rules
from pipeline.broker.connection import Broker
from pipeline.entry.parsing import Entry, destination_key
from pipeline.flow.record import Record, decode_record

# "copy": another message carries this entry, or did. "parked": it already waits for its sinks.
Finding = Record | Literal["copy", "parked"]

# Redis serves nobody else while a script runs, and Lua's unpack fails near 8,000 values.
_ENTRIES_PER_CALL = 1000


class Judge:
    def __init__(self, broker: Broker, alerts: AlertSettings) -> None:
        self._broker, self._alerts, self._rules = broker, alerts, make_rules(alerts)

    def judge(self, entries: list[Entry], keys: list[str]) -> dict[int, Finding]:
        """By index, the findings on all but the new entries that raise no alert.

        Calling it again with the same entries changes nothing and gives the same verdicts.
        """
        findings: dict[int, Finding] = {}
        for first in range(0, len(entries), _ENTRIES_PER_CALL):
            part = slice(first, first + _ENTRIES_PER_CALL)
            for index, text in self._broker.run(
                "ledger/judge", self._args(entries[part], keys[part])
            ):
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
            "exhausted": [exhausted_scope(self._alerts, e) or False for e in entries],
        }
