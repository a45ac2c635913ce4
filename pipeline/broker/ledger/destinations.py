"""Destinations' health, as an operator sees and changes it."""

from collections.abc import Iterator

from msgspec import Struct

from pipeline.alerts.rules import AlertSettings
from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script
from pipeline.entry.parsing import SEPARATOR, destination_key
from pipeline.entry.times import format_ms

FIRST_PAGE = "0"  # A scan's cursor comes round to this at the end.


class _Cursor(Fields):
    cursor: str


class _Streaks(_Cursor):
    failures: dict[str, int] = {}  # by destination


class _SwitchArgs(Fields):
    destination: str
    enable: bool


class _SwitchReply(Fields):
    found: bool


_LIST = Script("ledger/list_streaks.lua", _Cursor, _Streaks, "reads")
_FORGET = Script("ledger/forget.lua", _Cursor, _Cursor)
_SWITCH = Script("ledger/switch.lua", _SwitchArgs, _SwitchReply)


class Destination(Struct):
    tenant_id: str
    destination_id: str
    failures: int
    disabled_at: str | None


def scan(broker: Broker, alerts: AlertSettings) -> Iterator[Destination]:
    """Every destination that is not forgotten or is disabled, in no order."""
    with broker.commands() as client:
        marks = client.hscan_iter(f"{broker.prefix}disabled", count=1000)
        disabled = {name.decode(): format_ms(int(since)) for name, since in marks}
    page = _LIST.run(broker, _Cursor(FIRST_PAGE))
    failures = page.failures
    while page.cursor != FIRST_PAGE:
        page = _LIST.run(broker, _Cursor(page.cursor))
        failures |= page.failures
    for name in failures.keys() | disabled.keys():
        tenant_id, destination_id = name.split(SEPARATOR)
        count = min(failures.get(name, 0), alerts.consecutive_failures)
        yield Destination(tenant_id, destination_id, count, disabled.get(name))


def worst_first(broker: Broker, alerts: AlertSettings) -> list[Destination]:
    return sorted(
        scan(broker, alerts),
        key=lambda d: (not d.disabled_at, -d.failures, d.tenant_id, d.destination_id),
    )


def switch(broker: Broker, tenant_id: str, destination_id: str, *, enable: bool) -> bool:
    """Returns whether the destination was known. Only `enable` needs it to be."""
    return _SWITCH.run(
        broker, _SwitchArgs(destination_key(tenant_id, destination_id), enable)
    ).found


def forget_old(broker: Broker, cursor: str) -> str:
    """One step of a scan that removes the forgotten streaks. Returns the next cursor."""
    return _FORGET.run(broker, _Cursor(cursor)).cursor
