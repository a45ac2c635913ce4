"""Judges entries against their destinations' health. The rules themselves are in rules.lua."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from pipeline.alerts.rules import Rulebook, Rules
from pipeline.alerts.settings import AlertSettings
from pipeline.alerts.verdict import KINDS
from pipeline.broker.connection import Broker
from pipeline.broker.health import history
from pipeline.broker.script import Fields, Script
from pipeline.entry.parsing import Entry, destination_key
from pipeline.flow.record import Record

# "copy" means that another message carries the same entry, or did. "parked" means that the entry
# already waits in its sinks' queues.
Finding = Record | Literal["copy", "parked"]

# Redis serves nobody else while a script runs, and Lua's unpack fails near 8,000 values.
_ENTRIES_PER_CALL = 1000


class _Kind(Fields):
    name: str
    bit: int


class _Judge(Fields, kw_only=True):
    kinds: list[_Kind]
    history_length: int
    rules: list[Rules]
    has_rates: bool
    is_for_peer: bool
    ordered_sinks: list[str] = []
    # The remaining fields are columns, with one item for each entry.
    ids: list[str]
    keys: list[str]
    destinations: list[str]
    times: list[str]
    # An item is False for a success. For a failure it is its exhausted scope, which may be empty.
    failures: list[str | bool]
    # These point into `rules`, and are left out if that has only one item.
    rule_indexes: list[int] = []


class _Found(Fields):
    index: int
    finding: Finding


class _Reply(Fields):
    findings: list[_Found] = []


_JUDGE = Script("broker.health.judge", _Judge, _Reply)
_KINDS = [_Kind(kind.name, kind.bit) for kind in KINDS]


class Judge:
    def __init__(
        self, broker: Broker, alerts: AlertSettings, ordered_sinks: Sequence[str] = ()
    ) -> None:
        self.broker = broker
        self._ordered_sinks = list(ordered_sinks)
        self._rulebook = Rulebook(alerts)

    def judge(
        self, entries: list[Entry], keys: list[str], *, is_for_peer: bool = False
    ) -> dict[int, Finding]:
        """Returns the findings by index. A new entry that raises no alert has none.

        A second call with the same entries changes nothing, and gives the same verdicts. For a
        peer, it only records the verdicts of the entries that have none.
        """
        findings: dict[int, Finding] = {}
        for first in range(0, len(entries), _ENTRIES_PER_CALL):
            page = slice(first, first + _ENTRIES_PER_CALL)
            # Only an alert needs these ids, so they go as one body, which Redis need not parse.
            attempt_ids = "\0".join([*[e.attempt_id for e in entries[page]], ""]).encode()
            args = self._args(entries[page], keys[page], is_for_peer)
            reply = _JUDGE.run(self.broker, args, [attempt_ids])
            findings |= {first + found.index: found.finding for found in reply.findings}
        return findings

    def _args(self, entries: list[Entry], keys: list[str], is_for_peer: bool) -> _Judge:
        rulebook = self._rulebook
        rules = rulebook.rules
        rule_indexes = []
        if len(rules) > 1:  # There may be thousands, so only those in use are sent.
            in_use: dict[int, int] = {}
            indexes = [rulebook.index_for(e.tenant_id, e.destination_id) for e in entries]
            rule_indexes = [in_use.setdefault(index, len(in_use)) for index in indexes]
            rules = [rules[index] for index in in_use]
        return _Judge(
            kinds=_KINDS,
            history_length=history.MAX_LENGTH,
            rules=rules,
            has_rates=any(each.rate for each in rules),
            is_for_peer=is_for_peer,
            ordered_sinks=self._ordered_sinks,
            ids=[e.message_id for e in entries],
            keys=keys,
            destinations=[destination_key(e.tenant_id, e.destination_id) for e in entries],
            times=[str(e.order_ns).zfill(19) for e in entries],
            failures=[e.failed and rulebook.exhausted_scope(e) for e in entries],
            rule_indexes=rule_indexes,
        )


class JudgeRequest(Struct):
    """A shard's request that needs the node's judge, which knows the rules and the mode."""

    def run(self, judge: Judge) -> object:
        raise NotImplementedError


class Judged(Struct):
    findings: dict[int, Finding]


class JudgeEntries(JudgeRequest):
    entries: list[Entry]
    keys: list[str]

    def run(self, judge: Judge) -> Judged:
        return Judged(judge.judge(self.entries, self.keys))
