"""Judges entries against their destinations' streaks. The rule itself is streak.lua."""

from collections.abc import Sequence
from typing import Literal

from pipeline.alerts.rules import AlertSettings, Rules, exhausted_scope, make_rules
from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script
from pipeline.entry.parsing import Entry, destination_key
from pipeline.flow.record import Record

# "copy": another message carries this entry, or did. "parked": it already waits for its sinks.
Finding = Record | Literal["copy", "parked"]

# Redis serves nobody else while a script runs, and Lua's unpack fails near 8,000 values.
_ENTRIES_PER_CALL = 1000


class _Args(Fields):
    """Each list has an item for each entry."""

    rules: Rules
    keys: list[str]
    ids: list[str]
    destinations: list[str]
    stamps: list[str]
    failed: list[bool]
    exhausted_scopes: list[str]  # empty unless it is past its last retry
    ordered_sinks: list[str] = []


class _Found(Fields):
    index: int
    finding: Finding


class _Reply(Fields):
    found: list[_Found] = []


_JUDGE = Script("ledger/judge.lua", _Args, _Reply)


class Judge:
    def __init__(
        self, broker: Broker, alerts: AlertSettings, ordered_sinks: Sequence[str] = ()
    ) -> None:
        self._ordered_sinks = list(ordered_sinks)
        self._broker, self._alerts, self._rules = broker, alerts, make_rules(alerts)

    def judge(self, entries: list[Entry], keys: list[str]) -> dict[int, Finding]:
        """By index, the findings on all but the new entries that raise no alert.

        Calling it again with the same entries changes nothing and gives the same verdicts.
        """
        findings: dict[int, Finding] = {}
        for first in range(0, len(entries), _ENTRIES_PER_CALL):
            part = slice(first, first + _ENTRIES_PER_CALL)
            reply = _JUDGE.run(self._broker, self._args(entries[part], keys[part]))
            findings |= {first + found.index: found.finding for found in reply.found}
        return findings

    def _args(self, entries: list[Entry], keys: list[str]) -> _Args:
        return _Args(
            self._rules,
            keys,
            [e.message_id for e in entries],
            [destination_key(e.tenant_id, e.destination_id) for e in entries],
            [str(e.order_ns).zfill(19) for e in entries],
            [e.failed for e in entries],
            [exhausted_scope(self._alerts, e) if e.failed else "" for e in entries],
            self._ordered_sinks,
        )
