"""Judges entries against their destinations' health. The rules themselves are in rules.lua."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from pipeline.alerts.rules import Rulebook
from pipeline.alerts.settings import AlertSettings
from pipeline.alerts.verdict import KINDS, WIDESPREAD_BITS
from pipeline.broker.connection import Broker
from pipeline.broker.health.page import MAX_ENTRIES, Page, page_of
from pipeline.broker.script import Fields, Script
from pipeline.entry.parsing import Entry
from pipeline.flow.record import Record

# "copy" means that another message carries the same entry, or did. "parked" means that the entry
# already waits in its sinks' queues.
Finding = Record | Literal["copy", "parked"]


class _Kind(Fields):
    name: str
    bit: int
    is_widespread: bool = False


class _Judge(Fields, kw_only=True):
    kinds: list[_Kind]
    is_for_peer: bool
    ordered_sinks: list[str] = []
    ids: list[str]
    page: Page


class _Found(Fields):
    index: int
    finding: Finding


class _Reply(Fields):
    findings: list[_Found] = []


_JUDGE = Script("broker.health.judge", _Judge, _Reply)
_KINDS = [_Kind(kind.name, kind.bit, bool(kind.bit & WIDESPREAD_BITS)) for kind in KINDS]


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
        for first in range(0, len(entries), MAX_ENTRIES):
            page = slice(first, first + MAX_ENTRIES)
            # Only an alert needs these ids, so they go as one body, which Redis need not parse.
            attempt_ids = "\0".join([*[e.attempt_id for e in entries[page]], ""]).encode()
            args = self._args(entries[page], keys[page], is_for_peer)
            reply = _JUDGE.run(self.broker, args, [attempt_ids])
            findings |= {first + found.index: found.finding for found in reply.findings}
        return findings

    def _args(self, entries: list[Entry], keys: list[str], is_for_peer: bool) -> _Judge:
        return _Judge(
            kinds=_KINDS,
            is_for_peer=is_for_peer,
            ordered_sinks=self._ordered_sinks,
            ids=[e.message_id for e in entries],
            page=page_of(self._rulebook, entries, keys),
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
