"""Destinations' health, as an operator sees and changes it."""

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

FIRST_PAGE = "0"  # A scan's cursor comes round to this at the end.


class _Cursor(Fields):
    cursor: str


class _ListArgs(_Cursor):
    match: str


class _Streaks(_Cursor):
    failures: dict[str, int] = {}  # by destination


class _SwitchArgs(Fields):
    destination: str
    enable: bool
    by: str


class _SwitchReply(Fields):
    found: bool


_LIST = Script("ledger/list_streaks.lua", _ListArgs, _Streaks, "reads")
_FORGET = Script("ledger/forget.lua", _Cursor, _Cursor)
_SWITCH = Script("ledger/switch.lua", _SwitchArgs, _SwitchReply)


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
        self._book = Rulebook(alerts)

    def scan(self, tenant_id: str | None = None) -> Iterator[Destination]:
        """Every destination that is not forgotten or is disabled, in no order."""
        broker = self._broker
        match = "*" if tenant_id is None else destinations_glob(tenant_id)
        with broker.commands() as client:
            marks = client.hscan_iter(f"{broker.prefix}disabled", match, count=1000)
            disabled = {name.decode(): format_ms(int(since)) for name, since in marks}
        page = _LIST.run(broker, _ListArgs(FIRST_PAGE, match))
        failures = page.failures
        while page.cursor != FIRST_PAGE:
            page = _LIST.run(broker, _ListArgs(page.cursor, match))
            failures |= page.failures
        for name in failures.keys() | disabled.keys():
            ids = split_ids(name)
            count = min(failures.get(name, 0), self._book.rules_for(*ids).max)
            yield Destination(ids[0], ids[1], count, disabled.get(name))

    def worst_first(self, tenant_id: str | None = None) -> list[Destination]:
        return sorted(
            self.scan(tenant_id),
            key=lambda d: (not d.disabled_at, -d.failures, d.tenant_id, d.destination_id),
        )

    def check_ids(self, tenant_id: str, destination_id: str) -> None:
        check_id("destination_id", destination_id)
        if tenant_id:
            check_id("tenant_id", tenant_id)

    def switch(self, tenant_id: str, destination_id: str, *, enable: bool, by: str = "cli") -> bool:
        """Returns whether the destination was known. Only `enable` needs it to be."""
        self.check_ids(tenant_id, destination_id)
        args = _SwitchArgs(destination_key(tenant_id, destination_id), enable, by)
        is_known = _SWITCH.run(self._broker, args).found
        await_replicas(self._broker)
        return is_known


def destinations_glob(tenant_id: str) -> str:
    """As Redis matches them."""
    return re.sub(r"[][*?\\]", r"\\\g<0>", destination_key(tenant_id, "")) + "*"


def forget_old(broker: Broker, cursor: str) -> str:
    """One step of a scan that removes the forgotten streaks. Returns the next cursor."""
    return _FORGET.run(broker, _Cursor(cursor)).cursor
