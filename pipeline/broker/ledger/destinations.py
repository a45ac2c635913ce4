"""Destinations' health, as an operator sees and changes it."""

from collections.abc import Iterator

from msgspec import Struct

from pipeline.alerts.rules import FORGET_AFTER, AlertSettings
from pipeline.broker.connection import Broker
from pipeline.entry.parsing import SEPARATOR, destination_key
from pipeline.entry.times import format_ms


class Destination(Struct):
    tenant_id: str
    destination_id: str
    failures: int
    disabled_at: str | None


def scan(broker: Broker, alerts: AlertSettings) -> Iterator[Destination]:
    """Every destination that had an attempt in 30 days or is disabled, in no order."""
    most = alerts.consecutive_failures
    with broker.commands() as client:
        now, _ = client.time()
        disabled = dict(client.hscan_iter(f"{broker.prefix}disabled", count=1000))
        states = dict(client.hscan_iter(f"{broker.prefix}health", count=1000))
    for name in states.keys() | disabled.keys():
        _, seen, count, *_ = states.get(name, b"0 0 0").split()
        remembered = now - int(seen) < FORGET_AFTER
        if remembered or name in disabled:
            tenant_id, destination_id = name.decode().split(SEPARATOR)
            failures = min(int(count), most) if remembered else 0
            since = format_ms(int(disabled[name])) if name in disabled else None
            yield Destination(tenant_id, destination_id, failures, since)


def worst_first(broker: Broker, alerts: AlertSettings) -> list[Destination]:
    return sorted(
        scan(broker, alerts),
        key=lambda d: (not d.disabled_at, -d.failures, d.tenant_id, d.destination_id),
    )


def switch(broker: Broker, tenant_id: str, destination_id: str, *, enable: bool) -> bool:
    """Returns False if there is no such destination to enable."""
    args = {"destination": destination_key(tenant_id, destination_id), "enable": enable}
    return bool(broker.run("ledger/switch", args))
