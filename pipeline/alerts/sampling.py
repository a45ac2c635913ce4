"""Chooses which of a partition's signs to report, so that the main stream need not see every entry.

A sign is a tenant's latest attempt, on a destination that has lately had a success. The sampler
keeps the 20 newest, and reports them now and then. While failures are common among them, it also
reports them whenever that share changes much, so that even a short outage in a backlog shows.
"""

from collections.abc import Mapping, Sequence

from pipeline.alerts.rules import Widespread
from pipeline.entry.parsing import Entry, destination_key

# A sign is a destination's key, the attempt's time in ms, and whether the attempt failed.
Sign = tuple[str, int, bool]

_KEPT = 20
_RECENT_MS = 600_000
# This many failures in a row may be an outage, even if quiet tenants keep the share low.
_LONG_RUN = 8
_LEVELS = 5
_MAX_UNREPORTED = 2000
_MAX_DESTINATIONS = 200_000
# All the partitions together report about so many changes of the share for each 1,000 entries.
_CHANGES = 128


class Sampler:
    def __init__(self, rule: Widespread, partition_count: int) -> None:
        self._max_ms = rule.max_ms
        # A widespread failure ends under two thirds of the rule's share.
        self._common_share = rule.percent / 100 * 2 / 3
        self._changes_allowed = max(2, _CHANGES // partition_count)
        self._changes_left = self._changes_allowed
        self._entries_since_refill = 0
        self._last_successes: dict[str, int] = {}
        self._looked_up: set[str] = set()
        self._signs: dict[str, Sign] = {}
        self._reported: set[Sign] = set()
        self._unreported: list[Sign] = []
        self._failing = 0
        self._run = 0
        # This is None while failures are not common, and otherwise their share in fifths.
        self._level: int | None = None
        self._sampled_ms = 0
        self.newest_ms = 0

    def to_look_up(self, entries: Sequence[Entry]) -> list[str]:
        """Returns the failing destinations whose latest success `add` must first be told."""
        unknown = {
            key: None
            for e in entries
            if e.failed
            and (key := destination_key(e.tenant_id, e.destination_id)) not in self._looked_up
            and not self._gives_sign(key, e.order_ns // 10**6)
        }
        return list(unknown)

    def note_looked_up(self, keys: Sequence[str], last_successes: Mapping[str, int]) -> None:
        self._looked_up.update(keys)
        for key, ms in last_successes.items():
            self._last_successes[key] = max(ms, self._last_successes.get(key, 0))

    def forget_lookups(self) -> None:
        """Call this now and then, since another node may have seen a success."""
        self._looked_up.clear()
        if len(self._last_successes) > _MAX_DESTINATIONS:
            self._last_successes.clear()

    def forget_signs(self) -> None:
        self._signs.clear()
        self._unreported.clear()
        self._failing = 0

    def add(self, entries: Sequence[Entry]) -> set[str]:
        """Returns the tenants that failed, if failures were common at any of these entries."""
        self._entries_since_refill += len(entries)
        if self._entries_since_refill >= 1000:
            self._refill()
        was_common = False
        failed_sources = set()
        for entry in entries:
            ms = entry.order_ns // 10**6
            key = destination_key(entry.tenant_id, entry.destination_id)
            source = entry.tenant_id or key
            if entry.failed:
                if not self._gives_sign(key, ms):
                    continue
                failed_sources.add(source)
            elif ms > self._last_successes.get(key, 0):
                self._last_successes[key] = ms
            self._note(source, (key, ms, entry.failed))
            if entry.failed or self._level is not None:
                self._note_share()
                was_common |= self._level is not None
        if self.newest_ms >= self._sampled_ms + 1000:
            self._sample()
        return failed_sources if was_common else set()

    def take(self) -> list[Sign]:
        """Returns the signs to report, which include the newest."""
        self._sample()
        self._refill()
        signs = self._unreported
        self._unreported = []
        return signs

    def put_back(self, signs: list[Sign]) -> None:
        self._unreported = (signs + self._unreported)[-_MAX_UNREPORTED:]

    def _gives_sign(self, key: str, ms: int) -> bool:
        return self._last_successes.get(key, -self._max_ms - 1) >= ms - self._max_ms

    def _note(self, source: str, sign: Sign) -> None:
        _, ms, has_failed = sign
        if ms > self.newest_ms:
            if ms > self._sampled_ms + _RECENT_MS // 2:
                self._sample()
                self._drop_older_than(ms - _RECENT_MS)
                self._sampled_ms = ms
            self.newest_ms = ms
        signs = self._signs
        if earlier := signs.get(source):
            if ms < earlier[1]:
                return
            self._failing -= signs.pop(source)[2]
        elif len(signs) == _KEPT:
            self._failing -= signs.pop(next(iter(signs)))[2]
        else:  # At a start, the main stream should hear of the healthy tenants at once.
            self._unreported.append(sign)
        signs[source] = sign
        self._failing += has_failed
        self._run = self._run + 1 if has_failed else 0

    def _note_share(self) -> None:
        share = self._failing / max(1, len(self._signs))
        threshold = self._common_share if self._level is None else self._common_share / 2
        level = round(share * _LEVELS) if share >= threshold or self._run >= _LONG_RUN else None
        if level != self._level and self._changes_left:
            self._changes_left -= 1
            self._sample()
        self._level = level

    def _sample(self) -> None:
        signs = self._signs.values()
        self._unreported += [sign for sign in signs if sign not in self._reported]
        del self._unreported[:-_MAX_UNREPORTED]
        self._reported = set(signs)
        self._sampled_ms = self.newest_ms

    def _drop_older_than(self, ms: int) -> None:
        self._signs = {source: sign for source, sign in self._signs.items() if sign[1] >= ms}
        self._failing = sum(has_failed for *_, has_failed in self._signs.values())

    def _refill(self) -> None:
        self._changes_left = self._changes_allowed
        self._entries_since_refill = 0
