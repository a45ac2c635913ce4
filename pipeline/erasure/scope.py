"""Says which of the entries and events that are under way an erasure covers."""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

from msgspec import Struct

from pipeline.entry import malformed
from pipeline.entry.parsing import ids_of
from pipeline.entry.partition import MAIN
from pipeline.entry.times import format_ms, message_order
from pipeline.events.envelope import time_of
from pipeline.flow.work import Event, Outcome, Result, Retry

ERASED = Result(Outcome.DROPPED, "erased")


class Erasure(Struct, frozen=True):
    # An erasure is kept for good, so it must not name the tenant.
    tenant_hash: str
    # The erasure covers the tenant's messages up to this one.
    last_id: str
    # No two erasures have the same time, so it also identifies one.
    at_ms: int
    # Each stream has its own erasures, since each has its own ids.
    partition: int = MAIN


@lru_cache(maxsize=2**14)
def hash_tenant(tenant_id: str) -> str:
    return blake2b(tenant_id.encode(), digest_size=16).hexdigest()


def tenant_of(event: Event) -> str | None:
    return (event.ref.ids() or malformed.identify_event(event.body)).get("tenant_id")


class Erasures:
    def __init__(self, erasures: Iterable[Erasure] = ()) -> None:
        self._by_tenant_hash: dict[str, Erasure] = {}
        self._last_id = (0, 0)
        self.latest_ms = 0
        self.add(erasures)

    def __bool__(self) -> bool:
        return bool(self._by_tenant_hash)

    def add(self, oldest_first: Iterable[Erasure]) -> None:
        for erasure in oldest_first:
            self._by_tenant_hash[erasure.tenant_hash] = erasure
            self._last_id = max(self._last_id, message_order(erasure.last_id))
            self.latest_ms = erasure.at_ms

    def covers(self, tenant_id: str, message_id: str) -> bool:
        erasure = self._by_tenant_hash.get(hash_tenant(tenant_id))
        return erasure is not None and message_order(message_id) <= message_order(erasure.last_id)

    def covers_retry(self, retry: Retry) -> bool:
        message_id = retry.tag.message_id
        if message_order(message_id) > self._last_id:
            return False
        identify = malformed.identify_event if retry.record.event else malformed.identify
        tenant_id = (ids_of(retry.record.subject) or identify(retry.body)).get("tenant_id")
        return tenant_id is not None and self.covers(tenant_id, message_id)

    def covers_event(self, event: Event) -> bool:
        tenant_id = tenant_of(event)
        if tenant_id is None:
            return False
        erasure = self._by_tenant_hash.get(hash_tenant(tenant_id))
        if erasure is None:
            return False
        if message_id := event.ref.tag.message_id:
            return event.ref.partition == erasure.partition and self.covers(tenant_id, message_id)
        # A buffered event has no message id, so its time decides. If that is redacted, it goes.
        time = time_of(event.body)
        latest = format_ms(max(erasure.at_ms, message_order(erasure.last_id)[0]))
        return not time[:1].isdigit() or time <= latest
