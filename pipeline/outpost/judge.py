"""Judges and disables under --outpost, taking in what Outpost and its tenants have changed."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pipeline.alerts.rules import Rules
from pipeline.alerts.settings import AlertSettings
from pipeline.alerts.verdict import BEGAN
from pipeline.broker.connection import Broker
from pipeline.broker.health.destinations import Destination, Destinations, NoSuchDestinationError
from pipeline.broker.health.imports import (
    Changes,
    State,
    Streak,
    import_changes,
    read_states,
    streak_start_ns,
    undone_disablings,
)
from pipeline.broker.health.judge import Finding, Judge
from pipeline.broker.records import inspect
from pipeline.broker.widespread.requests import Span
from pipeline.common.groups import in_groups
from pipeline.entry.parsing import Entry, destination_key, entry_key, split_ids
from pipeline.entry.times import format_ms
from pipeline.flow.record import Record
from pipeline.outpost.disabling import reconcile
from pipeline.outpost.records import DestinationRecord, OutpostRecords
from pipeline.outpost.successes import SavedSuccesses
from pipeline.store.interface import Store

_MAX_SEEN_DESTINATIONS = 200_000


class OutpostJudge(Judge):
    def __init__(
        self,
        broker: Broker,
        alerts: AlertSettings,
        deployment_id: str,
        store: Store,
        ordered_sinks: Sequence[str] = (),
    ) -> None:
        super().__init__(broker, alerts, ordered_sinks)
        self._outpost = OutpostRecords(broker, deployment_id)
        self._successes = SavedSuccesses(store)
        self._max_streak = max(rules.max for rules in self._rulebook.rules) or 1
        self._seen: set[str] = set()

    def adopt(self, spans: list[Span]) -> None:
        super().adopt(spans)
        self._reconcile(undone_disablings(self.broker))

    def _judge_own(
        self, entries: list[Entry], keys: list[str], is_for_peer: bool
    ) -> dict[int, Finding]:
        findings: dict[int, Finding] = dict.fromkeys(self._find_processed(entries, keys), "copy")
        indexes = [index for index in range(len(entries)) if index not in findings]
        entries = [entries[index] for index in indexes]
        keys = [keys[index] for index in indexes]
        states = self._import_from_outpost(entries)
        disabled = {name for name, state in states.items() if state.disabled_at}
        judged = super()._judge_own(entries, keys, is_for_peer)
        disabled |= {
            _destination(entries[index])
            for index, finding in judged.items()
            if isinstance(finding, Record) and "disabled_at" in finding.raised
        }
        # Outpost makes no attempt on a disabled destination, so none would bring those up later.
        if any(isinstance(f, Record) and BEGAN.name in f.raised for f in judged.values()):
            disabled |= undone_disablings(self.broker)
        self._reconcile(disabled)
        return findings | {indexes[index]: finding for index, finding in judged.items()}

    def _reconcile(self, names: set[str]) -> None:
        if names:
            reconcile(self.broker, self._outpost, names, read_states(self.broker, names))

    def _find_processed(self, entries: list[Entry], keys: list[str]) -> list[int]:
        """Returns the indexes of entries that Outpost's service finished, but never acked."""
        done = self._outpost.processed([entry.attempt_id for entry in entries if entry.failed])
        found = [index for index, entry in enumerate(entries) if entry.attempt_id in done]
        return [index for index in found if not inspect(self.broker, keys[index])]

    def _import_from_outpost(self, entries: list[Entry]) -> dict[str, State]:
        """Imports what Outpost has changed about these entries' destinations.

        Returns the destinations' states from before the import.
        """
        failures = [entry for entry in entries if entry.failed]
        first_entries = {_destination(entry): entry for entry in reversed(entries)}
        streaks = self._outpost.streaks(list(first_entries), self._max_streak)
        states = read_states(self.broker, first_entries)
        names = {*map(_destination, failures), *streaks}
        names |= {
            name for name, s in states.items() if s.disabled_at or s.mirrored_at or s.has_open_alert
        }
        records = reconcile(self.broker, self._outpost, names, states)

        to_check = self._streaks_to_check(states, Counter(map(_destination, failures)), streaks)
        # The search ends at the batch's first entry, since a later row may be one that this node
        # has saved and has yet to judge.
        time_ranges = {
            n: (streak_start_ns(self.broker, n), first_entries[n].order_ns) for n in to_check
        }
        successes = self._successes.latest(time_ranges)
        changes = Changes()
        in_this_batch = {(entry.tenant_id, entry.attempt_id) for entry in failures}
        for name in {*streaks, *successes}:
            tenant_id = split_ids(name)[0]
            rules = self._rulebook.rules_for(*split_ids(name))
            ids = [id_ for id_ in streaks.get(name, ()) if (tenant_id, id_) not in in_this_batch]
            if not rules.max or _was_enabled_after(len(ids), rules, records.get(name)):
                ids = []
            success_time = str(successes[name]).zfill(19) if name in successes else None
            changes.streaks.append(
                Streak(name, rules, [entry_key(tenant_id, i) for i in ids], success_time)
            )
        # Outpost suppresses exhausted_retries per destination, so scopes per event are skipped.
        if scopes := {*map(self._rulebook.exhausted_scope, failures)} & names:
            windows = self._outpost.exhausted_windows(list(scopes))
            changes.exhausted_ms = {scope: str(ms) for scope, ms in windows.items()}
        import_changes(self.broker, changes)
        self._outpost.delete_streaks(list(streaks))
        if len(self._seen) > _MAX_SEEN_DESTINATIONS:
            self._seen.clear()
        self._seen.update(first_entries)
        return states

    def _streaks_to_check(
        self,
        states: Mapping[str, State],
        failures: Mapping[str, int],
        outposts_streaks: Mapping[str, object],
    ) -> Iterator[str]:
        """Yields the destinations whose streak may have been ended by a success that logmq missed.

        Outpost's own log service may have run before this process started, so each streak is
        checked when it is first seen. That service may also be running now, so a streak is checked
        again before it disables its destination.
        """
        for name, state in states.items():
            if state.failures:
                rules = self._rulebook.rules_for(*split_ids(name))
                reaches_limit = state.failures < rules.max <= state.failures + failures[name]
                is_new = name in outposts_streaks or name not in self._seen
                if is_new or (reaches_limit and rules.auto_disable):
                    yield name


class OutpostDestinations(Destinations):
    def __init__(self, broker: Broker, alerts: AlertSettings, deployment_id: str) -> None:
        super().__init__(broker, alerts)
        self._outpost = OutpostRecords(broker, deployment_id)

    def check_ids(self, tenant_id: str, destination_id: str) -> None:
        """Does nothing, since Outpost accepts any ids."""

    def set_enabled(
        self, tenant_id: str, destination_id: str, *, enable: bool, by: str = "cli"
    ) -> bool:
        name = destination_key(tenant_id, destination_id)
        now_ms = str(time.time_ns() // 10**6)
        if not self._outpost.set_disabled(name, None if enable else now_ms):
            raise NoSuchDestinationError(
                f"in Outpost, tenant {tenant_id} has no destination {destination_id}"
            )
        if enable:
            self._outpost.delete_streaks(list(self._outpost.streaks([name], 1)))
        super().set_enabled(tenant_id, destination_id, enable=enable, by=by)
        home = self._broker.home_of(name)
        reconcile(home, self._outpost, [name], read_states(home, [name]))
        return True

    def _enable_own(self, home: Broker, disabled_at: dict[str, str], by: str) -> list[str]:
        # If the tenant has disabled a destination meanwhile, Outpost's record keeps that time.
        for name, at in disabled_at.items():
            self._outpost.set_disabled(name, None, replacing=[at])
        self._outpost.delete_streaks(list(self._outpost.streaks(list(disabled_at), 1)))
        enabled = super()._enable_own(home, disabled_at, by)
        names = list(disabled_at)
        records = reconcile(home, self._outpost, names, read_states(home, names))
        return [name for name in enabled if not (name in records and records[name].disabled_at)]

    def _rows(
        self, failures: dict[str, int], disabled_ms: dict[str, int], noted_by: dict[str, str]
    ) -> Iterator[Destination]:
        """Yields the destinations that logmq has judged, updated from Outpost's records.

        logmq's own state learns of a change in Outpost only at the destination's next attempt.
        """
        for page in in_groups(super()._rows(failures, disabled_ms, noted_by), 1000):
            yield from self._as_outpost_has_them(page)

    def _as_outpost_has_them(self, rows: Sequence[Destination]) -> Iterator[Destination]:
        names = [row.key for row in rows]
        records = self._outpost.read(names)
        for name, row in zip(names, rows, strict=True):
            if record := records.get(name):
                if record.deleted_at:
                    continue
                if row.disabled_at and not record.disabled_at:
                    row.failures = 0
                if record.disabled_at != row.disabled_ms:
                    row.disabled_by = "outpost" if record.disabled_at else None
                row.disabled_at = format_ms(record.disabled_at) if record.disabled_at else None
            yield row


def _was_enabled_after(failures: int, rules: Rules, record: DestinationRecord | None) -> bool:
    """Returns whether a streak has disabled the destination, and someone has enabled it since.

    Outpost keeps such a streak, which must not disable the destination a second time.
    """
    is_enabled = record is not None and not record.disabled_at
    return rules.auto_disable and failures >= rules.max and is_enabled


def _destination(entry: Entry) -> str:
    return destination_key(entry.tenant_id, entry.destination_id)
