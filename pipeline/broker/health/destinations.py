"""Lets an operator list, enable and disable destinations."""

import re
from collections.abc import Iterator

from msgspec import Struct

from pipeline.alerts.rules import Rulebook
from pipeline.alerts.settings import AlertSettings
from pipeline.broker.connection import Broker
from pipeline.broker.replication import await_replicas
from pipeline.broker.script import Fields, Script
from pipeline.entry.parsing import check_id, destination_key, split_ids
from pipeline.entry.times import format_ms
from pipeline.errors import LogmqError

# A scan starts with this cursor, and has ended when Redis returns it.
FIRST_CURSOR = "0"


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


_LIST_STREAKS = Script("broker.health.list_streaks", _ListStreaks, _Streaks, "reads")
_SET_ENABLED = Script("broker.health.set_enabled", _SetEnabled, _SetEnabledReply)


class NoSuchDestinationError(LogmqError):
    pass


class Destination(Struct):
    tenant_id: str
    destination_id: str
    failures: int
    disabled_at: str | None


class Destinations:
    def __init__(self, broker: Broker, alerts: AlertSettings) -> None:
        self._broker = broker
        self._rulebook = Rulebook(alerts)

    def scan(self, tenant_id: str | None = None) -> Iterator[Destination]:
        """Yields, in no order, each destination that is disabled or has had a recent attempt."""
        broker = self._broker
        match = "*" if tenant_id is None else destinations_glob(tenant_id)
        with broker.commands() as client:
            found = client.hscan_iter(f"{broker.prefix}disabled", match, count=1000)
            disabled_at = {name.decode(): format_ms(int(ms)) for name, ms in found}
        page = _LIST_STREAKS.run(broker, _ListStreaks(cursor=FIRST_CURSOR, match=match))
        failures = page.failures
        while page.cursor != FIRST_CURSOR:
            page = _LIST_STREAKS.run(broker, _ListStreaks(cursor=page.cursor, match=match))
            failures |= page.failures
        for name in failures.keys() | disabled_at.keys():
            ids = split_ids(name)
            count = min(failures.get(name, 0), self._rulebook.rules_for(*ids).max)
            yield Destination(ids[0], ids[1], count, disabled_at.get(name))

    def worst_first(self, tenant_id: str | None = None) -> list[Destination]:
        return sorted(
            self.scan(tenant_id),
            key=lambda d: (not d.disabled_at, -d.failures, d.tenant_id, d.destination_id),
        )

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
        is_known = _SET_ENABLED.run(self._broker, args).is_known
        await_replicas(self._broker)
        return is_known


def destinations_glob(tenant_id: str) -> str:
    """Returns the pattern by which Redis matches all of a tenant's destinations."""
    return re.sub(r"[][*?\\]", r"\\\g<0>", destination_key(tenant_id, "")) + "*"
