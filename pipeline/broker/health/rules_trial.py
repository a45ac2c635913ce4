"""Finds the alerts that a set of rules would have raised on saved attempts."""

from collections.abc import Iterable, Iterator
from typing import Any

from pipeline.alerts.rules import Rulebook
from pipeline.alerts.settings import AlertSettings
from pipeline.alerts.verdict import KINDS, WIDESPREAD_BITS
from pipeline.broker.connection import Broker
from pipeline.broker.health.history import RaisedAlert
from pipeline.broker.health.page import MAX_ENTRIES, Page, page_of
from pipeline.broker.script import Fields, Script
from pipeline.entry.parsing import Entry, entry_key
from pipeline.entry.times import format_ms
from pipeline.events.envelope import event_id

# The script has one time for a whole page, by which it forgets old streaks.
_MAX_PAGE_US = 3600 * 10**6


class _Try(Fields):
    page: Page


class _Verdict(Fields):
    index: int
    verdict: dict[str, Any]


class _Verdicts(Fields):
    verdicts: list[_Verdict] = []


_TRY = Script("broker.health.rules_trial", _Try, _Verdicts)


class RulesTrial:
    """`broker` must be a scratch Redis, or have a prefix there of its own."""

    def __init__(self, broker: Broker, alerts: AlertSettings) -> None:
        self._broker = broker
        self._rulebook = Rulebook(alerts)

    def judge(self, page: list[Entry]) -> list[RaisedAlert]:
        """Takes the next page from `in_pages`, and returns its alerts, oldest first."""
        # Only a failure's key is stored, as part of its streak.
        keys = [_key_of(entry) if entry.failed else "" for entry in page]
        reply = _TRY.run(self._broker, _Try(page_of(self._rulebook, page, keys)))
        return [
            _as_alert(page[found.index], kind.bit, kind.topic)
            for found in reply.verdicts
            for kind in KINDS
            if kind.name in found.verdict
        ]


def in_pages(oldest_first: Iterable[Entry]) -> Iterator[list[Entry]]:
    page: list[Entry] = []
    for entry in oldest_first:
        if page and (len(page) == MAX_ENTRIES or entry.time_us - page[0].time_us > _MAX_PAGE_US):
            yield page
            page = []
        page.append(entry)
    if page:
        yield page


def _key_of(entry: Entry) -> str:
    return entry_key(entry.tenant_id, entry.attempt_id)


def _as_alert(entry: Entry, bit: int, topic: str) -> RaisedAlert:
    ids = (entry.tenant_id, entry.destination_id, entry.attempt_id)
    time = format_ms(entry.time_us // 1000)
    id_ = event_id(_key_of(entry), bit)
    return RaisedAlert(id_, time, topic, *(("", "", "") if bit & WIDESPREAD_BITS else ids))
