"""Judges entries against their destinations' health. The rules themselves are in rules.lua."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from pipeline.alerts.rules import Rulebook
from pipeline.alerts.settings import AlertSettings
from pipeline.alerts.verdict import KINDS, WIDESPREAD_BITS
from pipeline.broker.connection import Broker
from pipeline.broker.health.page import MAX_ENTRIES, Page, page_of
from pipeline.broker.script import Done, Fields, Script
from pipeline.broker.transfer.requests import pass_on
from pipeline.broker.widespread.requests import Span, adopt_spans
from pipeline.common.groups import in_groups
from pipeline.entry.parsing import Entry
from pipeline.entry.partition import partition_of
from pipeline.flow.record import Record

# "copy" means that another message carries the same entry, or did. "parked" means that the entry
# already waits in its sinks' queues. "moved" means that it is on its way to another partition.
Finding = Record | Literal["copy", "parked", "moved"]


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
        count = self.broker.settings.partitions
        if count == 1:
            return self._judge_own(entries, keys, is_for_peer)
        homes = [partition_of(e.tenant_id, e.destination_id, count) for e in entries]
        own = [index for index, home in enumerate(homes) if home == self.broker.partition]
        others = [index for index, home in enumerate(homes) if home != self.broker.partition]
        for page in in_groups(others, MAX_ENTRIES):
            pass_on(self.broker, [entries[n] for n in page], [homes[n] for n in page])
        findings: dict[int, Finding] = dict.fromkeys(others, "moved")
        if own:
            found = self._judge_own([entries[n] for n in own], [keys[n] for n in own], is_for_peer)
            findings |= {own[index]: finding for index, finding in found.items()}
        return findings

    def adopt(self, spans: list[Span]) -> None:
        """Applies the widespread failures that the main stream has found to this partition."""
        adopt_spans(self.broker, spans)

    def _judge_own(
        self, entries: list[Entry], keys: list[str], is_for_peer: bool
    ) -> dict[int, Finding]:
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


class AdoptSpans(JudgeRequest):
    spans: list[Span]

    def run(self, judge: Judge) -> Done:
        judge.adopt(self.spans)
        return Done()
