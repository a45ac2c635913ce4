"""Judges entries against their destinations' health. The rules themselves are in rules.lua."""

from collections.abc import Sequence
from typing import Literal

from pipeline.alerts.rules import Rulebook, Rules
from pipeline.alerts.settings import AlertSettings
from pipeline.alerts.verdict import KINDS
from pipeline.broker.connection import Broker
from pipeline.broker.ledger.history import KEPT
from pipeline.broker.script import Fields, Script
from pipeline.entry.parsing import Entry, destination_key
from pipeline.flow.record import Record

# "copy": another message carries this entry, or did. "parked": it already waits for its sinks.
Finding = Record | Literal["copy", "parked"]

# Redis serves nobody else while a script runs, and Lua's unpack fails near 8,000 values.
_ENTRIES_PER_CALL = 1000


class _Kind(Fields):
    name: str
    bit: int


class _Args(Fields):
    kinds: list[_Kind]
    history: int
    rules: list[Rules]
    has_rates: bool
    for_another: bool
    ordered_sinks: list[str] = []
    # Each of these has an item for each entry.
    places: list[int] = []  # in `rules`, unless there is only one
    keys: list[str] = []
    ids: list[str] = []
    destinations: list[str] = []
    stamps: list[str] = []
    # False for a success. A failure has its exhausted scope: empty, unless past its last retry.
    failures: list[str | bool] = []


class _Found(Fields):
    index: int
    finding: Finding


class _Reply(Fields):
    found: list[_Found] = []


_JUDGE = Script("ledger/judge.lua", _Args, _Reply)
_KINDS = [_Kind(kind.name, kind.bit) for kind in KINDS]


class Judge:
    def __init__(
        self, broker: Broker, alerts: AlertSettings, ordered_sinks: Sequence[str] = ()
    ) -> None:
        self._ordered_sinks = list(ordered_sinks)
        self._broker = broker
        self._book = Rulebook(alerts)

    def judge(
        self, entries: list[Entry], keys: list[str], *, for_another: bool = False
    ) -> dict[int, Finding]:
        """By index, the findings on all but the new entries that raise no alert.

        Calling it again with the same entries changes nothing and gives the same verdicts.
        `for_another` node, it only records the verdicts of those that have none.
        """
        findings: dict[int, Finding] = {}
        for first in range(0, len(entries), _ENTRIES_PER_CALL):
            part = slice(first, first + _ENTRIES_PER_CALL)
            # Only an alert needs them, so they go as one body, which Redis need not parse.
            attempt_ids = "\0".join([*[e.attempt_id for e in entries[part]], ""]).encode()
            args = self._args(entries[part], keys[part], for_another)
            reply = _JUDGE.run(self._broker, args, [attempt_ids])
            findings |= {first + found.index: found.finding for found in reply.found}
        return findings

    def _args(self, entries: list[Entry], keys: list[str], for_another: bool) -> _Args:
        book = self._book
        rules = self._book.rules
        places = []
        if len(rules) > 1:  # Of what may be thousands, only those in use are sent.
            used: dict[int, int] = {}
            own = [book.place(e.tenant_id, e.destination_id) for e in entries]
            places = [used.setdefault(place, len(used)) for place in own]
            rules = [rules[place] for place in used]
        return _Args(
            _KINDS,
            KEPT,
            rules,
            any(each.rate for each in rules),
            for_another,
            self._ordered_sinks,
            places,
            keys,
            [e.message_id for e in entries],
            [destination_key(e.tenant_id, e.destination_id) for e in entries],
            [str(e.order_ns).zfill(19) for e in entries],
            [e.failed and book.exhausted_scope(e) for e in entries],
        )
