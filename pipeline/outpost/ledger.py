"""Judging and disabling, with Outpost's records of its destinations as the truth.

They may lie on other servers of a cluster, so no script can change them with the ledger. Instead a
mark counts as mirrored only once Outpost's record has it. A mark that is not is written, and one
that is, on a record that is enabled, means that the tenant has enabled it since.
"""

import time
from collections.abc import Iterator, Sequence

from pipeline.alerts.rules import Rules
from pipeline.alerts.settings import AlertSettings
from pipeline.broker.connection import Broker
from pipeline.broker.ledger.adopt import Changes, Mark, Streak, adopt, read_marks
from pipeline.broker.ledger.destinations import Destination, Destinations, NoSuchDestinationError
from pipeline.broker.ledger.judge import Finding, Judge
from pipeline.broker.ledger.records import inspect
from pipeline.common.groups import in_groups
from pipeline.entry.parsing import Entry, destination_key, entry_key, split_ids
from pipeline.entry.times import format_ms
from pipeline.flow.record import Record
from pipeline.outpost.records import DestinationRecord, OutpostRecords


class OutpostJudge(Judge):
    def __init__(
        self,
        broker: Broker,
        alerts: AlertSettings,
        deployment_id: str,
        ordered_sinks: Sequence[str] = (),
    ) -> None:
        super().__init__(broker, alerts, ordered_sinks)
        self._outpost = OutpostRecords(broker, deployment_id)

    def judge(
        self, entries: list[Entry], keys: list[str], *, for_another: bool = False
    ) -> dict[int, Finding]:
        findings: dict[int, Finding] = dict.fromkeys(self._find_processed(entries, keys), "copy")
        places = [place for place in range(len(entries)) if place not in findings]
        entries, keys = [entries[place] for place in places], [keys[place] for place in places]
        self._catch_up(entries)
        judged = super().judge(entries, keys, for_another=for_another)
        disabled = [
            _destination(entries[index])
            for index, finding in judged.items()
            if isinstance(finding, Record) and "disabled_at" in finding.raised
        ]
        changes = Changes()
        self._write_marks(read_marks(self._broker, disabled), changes)
        adopt(self._broker, changes)
        return findings | {places[index]: finding for index, finding in judged.items()}

    def _find_processed(self, entries: list[Entry], keys: list[str]) -> list[int]:
        """Those that Outpost's service had finished, though it was stopped before their acks."""
        done = self._outpost.processed([entry.attempt_id for entry in entries if entry.failed])
        found = [place for place, entry in enumerate(entries) if entry.attempt_id in done]
        return [place for place in found if not inspect(self._broker, keys[place])]

    def _catch_up(self, entries: list[Entry]) -> None:
        """Brings into the ledger what Outpost has done to these entries' destinations."""
        failures = [entry for entry in entries if entry.failed]
        most = max(rules.max for rules in self._book.rules) or 1
        streaks = self._outpost.streaks(list({*map(_destination, entries)}), most)
        names = list({*map(_destination, failures), *streaks})
        marks = read_marks(self._broker, names)  # first, or a mirrored one could be the newer
        records, changes = self._outpost.read(names), Changes()
        self._write_marks(marks, changes)
        for name, record in records.items():
            mark, off_since = marks.get(name), record.disabled_at or record.deleted_at
            if off_since and not mark:
                changes.disabled[name] = str(off_since)
            elif mark and mark.is_mirrored and not off_since:
                changes.enabled[name] = mark.at
        counted_next = {(entry.tenant_id, entry.attempt_id) for entry in failures}
        for name, ids in streaks.items():
            tenant_id, rules = split_ids(name)[0], self._book.rules_for(*split_ids(name))
            keys = [
                entry_key(tenant_id, id_) for id_ in ids if (tenant_id, id_) not in counted_next
            ]
            if rules.max and not _was_enabled_after(len(keys), rules, records.get(name)):
                changes.streaks.append(Streak(name, keys, rules))
        # Outpost has such a window only for a whole destination.
        if scopes := {*map(self._book.exhausted_scope, failures)} & {*names}:
            windows = self._outpost.exhausted_windows(list(scopes))
            changes.exhausted = {scope: str(ms) for scope, ms in windows.items()}
        adopt(self._broker, changes)
        self._outpost.delete_streaks(list(streaks))

    def _write_marks(self, marks: dict[str, Mark], changes: Changes) -> None:
        for name, mark in marks.items():
            if not mark.is_mirrored:
                self._outpost.switch(name, mark.at)
                changes.written[name] = mark.at


class OutpostDestinations(Destinations):
    def __init__(self, broker: Broker, alerts: AlertSettings, deployment_id: str) -> None:
        super().__init__(broker, alerts)
        self._outpost = OutpostRecords(broker, deployment_id)

    def scan(self, tenant_id: str | None = None) -> Iterator[Destination]:
        """Those that logmq has judged. The ledger hears of a change only at their next failure."""
        for page in in_groups(super().scan(tenant_id), 1000):
            yield from self._as_outpost_has_them(page)

    def check_ids(self, tenant_id: str, destination_id: str) -> None:
        """Outpost takes any."""

    def switch(self, tenant_id: str, destination_id: str, *, enable: bool) -> bool:
        name, now_ms = destination_key(tenant_id, destination_id), str(time.time_ns() // 10**6)
        if not self._outpost.switch(name, None if enable else now_ms):
            raise NoSuchDestinationError(
                f"in Outpost, tenant {tenant_id} has no destination {destination_id}"
            )
        if enable:
            self._outpost.delete_streaks(list(self._outpost.streaks([name], 1)))
            super().switch(tenant_id, destination_id, enable=True)
        else:
            adopt(self._broker, Changes(disabled={name: now_ms}))
        return True

    def _as_outpost_has_them(self, rows: Sequence[Destination]) -> Iterator[Destination]:
        names = [destination_key(row.tenant_id, row.destination_id) for row in rows]
        records = self._outpost.read(names)
        for name, row in zip(names, rows, strict=True):
            if record := records.get(name):
                if record.deleted_at:
                    continue
                if row.disabled_at and not record.disabled_at:
                    row.failures = 0
                row.disabled_at = format_ms(record.disabled_at) if record.disabled_at else None
            yield row


def _was_enabled_after(failures: int, rules: Rules, record: DestinationRecord | None) -> bool:
    """Outpost keeps the streak that it disabled a destination for."""
    is_enabled = record is not None and not record.disabled_at
    return rules.auto_disable and failures >= rules.max and is_enabled


def _destination(entry: Entry) -> str:
    return destination_key(entry.tenant_id, entry.destination_id)
