"""Which of the entries and events that are under way belong to a tenant who has been erased."""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

from msgspec import Struct

from pipeline.entry import malformed
from pipeline.entry.parsing import ids_of
from pipeline.entry.times import format_ms, message_order
from pipeline.events.envelope import time_of
from pipeline.flow.work import Event, Retry


class Erasure(Struct, array_like=True, frozen=True):
    tenant: str  # only its digest, since this is kept
    last_id: str  # of the newest message on the stream then
    at: int  # in ms; no two erasures have the same


@lru_cache(maxsize=2**14)
def digest(tenant_id: str) -> str:
    return blake2b(tenant_id.encode(), digest_size=16).hexdigest()


def tenant_of(event: Event) -> str | None:
    return (event.ref.ids() or malformed.identify_event(event.body)).get("tenant_id")


class Erasures:
    def __init__(self, erasures: Iterable[Erasure] = ()) -> None:
        self._by_tenant: dict[str, Erasure] = {}
        self._last_id = (0, 0)
        self.add(erasures)

    def __bool__(self) -> bool:
        return bool(self._by_tenant)

    def add(self, erasures: Iterable[Erasure]) -> None:
        """Oldest first."""
        for erasure in erasures:
            self._by_tenant[erasure.tenant] = erasure
            self._last_id = max(self._last_id, message_order(erasure.last_id))

    def covers(self, tenant_id: str, message_id: str) -> bool:
        found = self._by_tenant.get(digest(tenant_id))
        return found is not None and message_order(message_id) <= message_order(found.last_id)

    def covers_retry(self, retry: Retry) -> bool:
        message_id = retry.tag.message_id
        if message_order(message_id) > self._last_id:
            return False
        identify = malformed.identify_event if retry.record.event else malformed.identify
        tenant_id = (ids_of(retry.record.subject) or identify(retry.body)).get("tenant_id")
        return tenant_id is not None and self.covers(tenant_id, message_id)

    def covers_event(self, event: Event) -> bool:
        tenant_id = tenant_of(event)
        if tenant_id is None or not (found := self._by_tenant.get(digest(tenant_id))):
            return False
        if message_id := event.ref.tag.message_id:
            return self.covers(tenant_id, message_id)
        # It is from a buffer, and only its time says when it came. That may have been redacted.
        time = time_of(event.body)
        return not time[:1].isdigit() or time <= format_ms(
            max(found.at, message_order(found.last_id)[0])
        )
