"""A made-up day of webhooks, with an outage of the sender's network in it."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from math import cos, pi
from random import Random
from typing import NamedTuple

import msgspec

_RETRY_LIMIT = 2
_RETRY_DELAY = timedelta(minutes=2)
_OUTAGE_BEGAN = timedelta(hours=7, minutes=50)
_OUTAGE_ENDED = timedelta(hours=7)
_TENANTS = """
    acme bakery bookshop brewery cinema cycles dairy ferries florist garage gym hotel kennels
    laundry museum nursery opticians pharmacy pottery printers records surfshop tailors vineyard
""".split()  # noqa: SIM905 (As a list, it would take a line for each name.)
_TOPICS = ("order.created", "order.paid", "order.paid", "order.shipped", "invoice.sent")


class _Fault(NamedTuple):
    began: timedelta
    ended: timedelta
    share: float
    code: str
    reply: str


_NOW = timedelta.min
# By tenant, this has what is wrong with its destination for orders. The times count back from now.
_FAULTS = {
    "bookshop": _Fault(timedelta(hours=2), _NOW, 1, "410", "This endpoint has been removed."),
    "florist": _Fault(timedelta(minutes=9), _NOW, 1, "502", "<h1>502 Bad Gateway</h1>"),
    "ferries": _Fault(timedelta.max, _NOW, 0.2, "429", '{"error": "too many requests"}'),
    "hotel": _Fault(timedelta(hours=16), timedelta(hours=15.75), 1, "500", "database is locked"),
}


class Day:
    def __init__(self) -> None:
        self._random = Random(7)
        self._order = 1000
        # logmq disables this destination, and a sender then makes no more attempts on it.
        self._failures_of_bookshop = 0

    def past(self) -> list[bytes]:
        """Returns the last day's attempts, oldest first."""
        now = datetime.now(UTC)
        moment = now - timedelta(days=1)
        attempts: list[tuple[datetime, bytes]] = []
        while moment < now:
            busy = 1 + 0.6 * cos((moment - now) / timedelta(hours=12) * pi + 0.9)
            attempts += self._event(moment, now)
            moment += timedelta(seconds=self._random.expovariate(busy / 6))
        return [body for time, body in sorted(attempts) if time <= now]

    def present(self) -> list[bytes]:
        now = datetime.now(UTC)
        return [body for time, body in self._event(now, now) if time <= now]

    def _event(self, moment: datetime, now: datetime) -> Iterator[tuple[datetime, bytes]]:
        random = self._random
        tenant = random.choice(_TENANTS)
        topic = random.choice(_TOPICS)
        is_order = topic.startswith("order.")
        destination = f"des_{tenant}_{'orders' if is_order else 'billing'}"
        self._order += 1
        items = [{"sku": f"SKU-{random.randrange(100, 999)}", "quantity": random.randint(1, 4)}]
        data = {"order": f"A-{self._order}", "total": random.randrange(500, 20_000), "items": items}
        event = {"id": self._id("evt"), "tenant_id": tenant, "topic": topic, "time": moment}
        event |= {"eligible_for_retry": True, "data": data}
        for number in range(1, _RETRY_LIMIT + 2):
            if destination == "des_bookshop_orders" and self._failures_of_bookshop > 50:
                return
            code, reply = self._reply(_FAULTS.get(tenant) if is_order else None, now - moment)
            self._failures_of_bookshop += code == "410"
            attempt = {
                "id": self._id("att"),
                "tenant_id": tenant,
                "event_id": event["id"],
                "destination_id": destination,
                "attempt_number": number,
                "status": "success" if code == "200" else "failed",
                "code": code,
                "response_data": {"body": reply},
                "time": moment,
            }
            yield moment, msgspec.json.encode({"event": event, "attempt": attempt})
            if code == "200":
                return
            moment += _RETRY_DELAY * number

    def _reply(self, fault: _Fault | None, ago: timedelta) -> tuple[str, str]:
        chance = self._random.random()
        if _OUTAGE_ENDED < ago < _OUTAGE_BEGAN:
            return "timeout", "dial tcp: i/o timeout"
        if fault and fault.ended < ago < fault.began and chance < fault.share:
            return fault.code, fault.reply
        return ("503", "Service Unavailable") if chance < 0.01 else ("200", '{"ok": true}')

    def _id(self, prefix: str) -> str:
        return f"{prefix}_{self._random.getrandbits(48):012x}"
