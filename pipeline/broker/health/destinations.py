"""Lets an operator list, enable and disable destinations."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from pipeline.alerts.rules import Rulebook
from pipeline.alerts.settings import AlertSettings
from pipeline.broker.connection import Broker
from pipeline.broker.health import history
from pipeline.broker.replication import Replication, await_replicas
from pipeline.broker.script import Fields, Script
from pipeline.broker.transfer.requests import transfer_now
from pipeline.common.groups import group_by, in_groups
from pipeline.entry.parsing import check_id, destination_key, split_ids
from pipeline.entry.partition import MAIN, partition_of_key
from pipeline.entry.times import format_ms, message_ms, parse_ns
from pipeline.errors import LogmqError
from pipeline.flow.work import destination_of

# A scan starts with this cursor, and has ended when Redis returns it.
FIRST_CURSOR = "0"
_UNKNOWN = "unknown"
# A disabling and its alert are written by one script, which runs for less than this.
_SAME_STEP_MS = 1000


class _ListStreaks(Fields):
    cursor: str
    match: str


class _Streaks(Fields):
    cursor: str
    failures: dict[str, int] = {}


class _SetEnabled(Fields):
    destination: str
    enable: bool
    by: str


class _SetEnabledReply(Fields):
    is_known: bool


class _EnableOwn(Fields):
    # By destination, this has the time of the disabling to undo, in ms.
    disabled_at: dict[str, str]
    by: str


class _Enabled(Fields):
    enabled: list[str] = []


class _Describe(Fields):
    destinations: list[str]


class Health(Fields):
    failures: int
    # A streak keeps only its newest failures, so one that is at the limit may be older than this.
    oldest_failure_ms: int | None = None
    last_success_ms: int | None = None
    has_open_alert: bool = False
    disabled_ms: int | None = None
    disabled_by: str | None = None


class _Described(Fields):
    found: dict[str, Health] = {}


_DESCRIBE = Script("broker.health.describe", _Describe, _Described, "reads")
_LIST_STREAKS = Script("broker.health.list_streaks", _ListStreaks, _Streaks, "reads")
_SET_ENABLED = Script("broker.health.set_enabled", _SetEnabled, _SetEnabledReply)
_ENABLE_OWN = Script("broker.health.enable_own", _EnableOwn, _Enabled)


class NoSuchDestinationError(LogmqError):
    pass


class Destination(Struct, gc=False):
    tenant_id: str
    destination_id: str
    failures: int
    disabled_at: str | None
    disabled_by: str | None

    @property
    def key(self) -> str:
        return destination_key(self.tenant_id, self.destination_id)

    @property
    def disabled_ms(self) -> int:
        return parse_ns(self.disabled_at) // 10**6 if self.disabled_at else 0


class Destinations:
    def __init__(self, broker: Broker, alerts: AlertSettings) -> None:
        self._broker = broker
        self._rulebook = Rulebook(alerts)

    def scan(self, tenant_id: str | None = None) -> Iterator[Destination]:
        """Yields, in no order, each destination that is disabled or has had a recent attempt."""
        match = "*" if tenant_id is None else destinations_glob(tenant_id)
        disabled_ms, disabled_by = self._scan_disabled(match)
        failures: dict[str, int] = {}
        for broker in self._broker.partitions():
            page = _LIST_STREAKS.run(broker, _ListStreaks(cursor=FIRST_CURSOR, match=match))
            failures |= page.failures
            while page.cursor != FIRST_CURSOR:
                page = _LIST_STREAKS.run(broker, _ListStreaks(cursor=page.cursor, match=match))
                failures |= page.failures
        return self._rows(failures, disabled_ms, disabled_by)

    def describe(self, names: Sequence[str]) -> dict[str, tuple[Destination, Health]]:
        """Takes a page of `destination_key`s, and leaves out those that logmq does not know."""
        found = self._read_health(names)
        rows = self._rows(
            {name: health.failures for name, health in found.items()},
            {name: health.disabled_ms for name, health in found.items() if health.disabled_ms},
            {name: health.disabled_by for name, health in found.items() if health.disabled_by},
        )
        return {row.key: (row, found[row.key]) for row in rows}

    def knows(self, tenant_id: str, destination_id: str | None) -> bool:
        """With None for the destination, returns whether the tenant has any."""
        if destination_id is None:
            return any(self.scan(tenant_id))
        return bool(self.describe([destination_key(tenant_id, destination_id)]))

    def tenants_with(self, destination_id: str) -> list[str]:
        match = f"*{as_literal_glob(destination_key('', destination_id))}"
        names = {name for key in ("health", "disabled") for name, _ in self._scan_hash(key, match)}
        return sorted(split_ids(name)[0] for name in names)

    def limit_of(self, destination: Destination) -> int:
        return self._rulebook.rules_for(destination.tenant_id, destination.destination_id).max

    def count(self) -> int:
        return self._count_fields("health")

    def count_open_alerts(self) -> int:
        """Returns how many destinations have had an alert since they last recovered."""
        return self._count_fields("incidents")

    def worst_first(self, tenant_id: str | None = None) -> list[Destination]:
        return sorted(
            self.scan(tenant_id),
            key=lambda d: (not d.disabled_at, -d.failures, d.tenant_id, d.destination_id),
        )

    def disabled_by_logmq(self, tenant_id: str | None, since_ms: int) -> list[Destination]:
        match = "*" if tenant_id is None else destinations_glob(tenant_id)
        disabled_ms, disabled_by = self._scan_disabled(match)
        failures = {name: each.failures for name, each in self._read_health(disabled_ms).items()}
        rows = self._rows(failures, disabled_ms, disabled_by)
        found = (d for d in rows if d.disabled_by == "logmq" and d.disabled_ms >= since_ms)
        return sorted(found, key=lambda d: (d.tenant_id, d.destination_id))

    def check_ids(self, tenant_id: str, destination_id: str) -> None:
        check_id("destination_id", destination_id)
        if tenant_id:
            check_id("tenant_id", tenant_id)

    def set_enabled(
        self, tenant_id: str, destination_id: str, *, enable: bool, by: str = "cli"
    ) -> bool:
        """Returns whether the destination was known. An unknown one can still be disabled."""
        self.check_ids(tenant_id, destination_id)
        destination = destination_key(tenant_id, destination_id)
        args = _SetEnabled(destination=destination, enable=enable, by=by)
        home = self._broker.home_of(destination)
        is_known = _SET_ENABLED.run(home, args).is_known
        _confirm(home)
        return is_known

    def enable_all(self, listed: Sequence[Destination], by: str = "cli") -> Iterator[Destination]:
        """Enables what `disabled_by_logmq` listed, and returns each that nobody has changed."""
        by_name = {destination.key: destination for destination in listed}
        enabled: set[str] = set()
        for home, names in self._by_partition(by_name):
            for page in in_groups(names, 200):
                disabled_at = {name: str(by_name[name].disabled_ms) for name in page}
                enabled.update(self._enable_own(home, disabled_at, by))
            _confirm(home)
        return (destination for destination in listed if destination.key in enabled)

    def _enable_own(self, home: Broker, disabled_at: dict[str, str], by: str) -> list[str]:
        return _ENABLE_OWN.run(home, _EnableOwn(disabled_at, by)).enabled

    def _by_partition(self, names: Iterable[str]) -> list[tuple[Broker, list[str]]]:
        count = self._broker.settings.partitions
        grouped = group_by(names, lambda name: partition_of_key(name, count))
        return [(self._broker.at(number), own) for number, own in grouped.items()]

    def _read_health(self, names: Iterable[str]) -> dict[str, Health]:
        found: dict[str, Health] = {}
        for home, own in self._by_partition(names):
            for page in in_groups(own, 1000):
                found |= _DESCRIBE.run(home, _Describe(page)).found
        return found

    def _count_fields(self, name: str) -> int:
        count = 0
        for broker in self._broker.partitions():
            with broker.commands() as client:
                count += client.hlen(f"{broker.prefix}{name}")
        return count

    def _scan_disabled(self, match: str) -> tuple[dict[str, int], dict[str, str]]:
        """Returns when each destination was disabled, and by whom if that was noted."""
        disabled_ms = {name: int(ms) for name, ms in self._scan_hash("disabled", match)}
        disabled_by = {}
        for name, value in self._scan_hash("disabled_by", match) if disabled_ms else ():
            by, _, ms = value.partition(" ")
            if disabled_ms.get(name) == int(ms):
                disabled_by[name] = by
        return disabled_ms, disabled_by

    def _scan_hash(self, name: str, match: str) -> Iterator[tuple[str, str]]:
        for broker in self._broker.partitions():
            yield from scan_hash(broker, name, match).items()

    def _rows(
        self, failures: dict[str, int], disabled_ms: dict[str, int], noted_by: dict[str, str]
    ) -> Iterator[Destination]:
        disabled_by = self._find_who_disabled(disabled_ms, noted_by)
        for name in failures.keys() | disabled_ms.keys():
            ids = split_ids(name)
            count = failures.get(name, 0)
            count = count and min(count, self._rulebook.rules_for(*ids).max)
            disabled_at = format_ms(disabled_ms[name]) if name in disabled_ms else None
            yield Destination(ids[0], ids[1], count, disabled_at, disabled_by.get(name))

    def _find_who_disabled(
        self, disabled_ms: dict[str, int], noted_by: dict[str, str]
    ) -> dict[str, str]:
        found = dict.fromkeys(disabled_ms, _UNKNOWN) | noted_by
        # Releases up to 0.2.0 did not note who it was, but the alert of that moment shows logmq.
        if unknown := {name: disabled_ms[name] for name, by in found.items() if by == _UNKNOWN}:
            times = history.Filter(
                since_ms=min(unknown.values()) - _SAME_STEP_MS,
                until_ms=max(unknown.values()) + _SAME_STEP_MS,
            )
            for row in history.search(self._broker, times, topics=["alert.destination.disabled"]):
                name = destination_of(row.subject)
                if abs(message_ms(row.position) - unknown.get(name, 0)) < _SAME_STEP_MS:
                    found[name] = "logmq"
        return found


def scan_hash(broker: Broker, name: str, match: str = "*") -> dict[str, str]:
    with broker.commands() as client:
        found = client.hscan_iter(f"{broker.prefix}{name}", match, count=1000)
        return {field.decode(): value.decode() for field, value in found}


def _confirm(home: Broker) -> None:
    """Waits until a change is safe from a failover, and until senders see it."""
    replication = Replication(home)
    await_replicas(home, replication)
    if home.partition != MAIN:
        transfer_now(replication, home.partition, MAIN)


def destinations_glob(tenant_id: str) -> str:
    """Returns the pattern by which Redis matches all of a tenant's destinations."""
    return as_literal_glob(destination_key(tenant_id, "")) + "*"


def as_literal_glob(text: str) -> str:
    return re.sub(r"[][*?\\]", r"\\\g<0>", text)
