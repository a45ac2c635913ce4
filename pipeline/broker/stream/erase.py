"""Removes an erased tenant's messages from the stream, whether they are unread or pending."""

from collections.abc import Iterator

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script
from pipeline.broker.stream.dead_letters import replay_of
from pipeline.entry import malformed
from pipeline.entry.parsing import entry_key, ids_of

_PAGE = 500
_PAGE_BYTES = 4 * 2**20


class _Args(Fields):
    ids: list[str]
    keys: list[str]  # of their records


class Removed(Fields):
    erased: int = 0
    shared: int = 0  # left on the stream, since another group has yet to finish them


_ERASE = Script("stream/erase.lua", _Args, Removed)


def erase_messages(broker: Broker, tenant_id: str, last_id: str) -> Iterator[Removed]:
    """A step for each page of the stream."""
    first = "-"
    count = 8
    while True:
        with broker.commands() as client:
            page = client.xrange(broker.settings.stream, first, last_id, count=count)
        if not page:
            return
        keys = {id_.decode(): _key_if_of(tenant_id, id_.decode(), fields) for id_, fields in page}
        own = {id_: key for id_, key in keys.items() if key is not None}
        yield _ERASE.run(broker, _Args([*own], [*own.values()])) if own else Removed()
        largest = max(len(fields.get(b"body", b"")) for _, fields in page)
        first = f"({page[-1][0].decode()}"
        count = min(_PAGE, 1 + _PAGE_BYTES // (largest + 1))


def _key_if_of(tenant_id: str, message_id: str, fields: dict[bytes, bytes]) -> str | None:
    body = fields.get(b"body", b"")
    if (replay := replay_of(fields)) and replay.sink:
        ids = ids_of(replay.subject) or malformed.identify_event(body)
        return f"e{message_id}" if ids.get("tenant_id") == tenant_id else None
    if not malformed.is_of_tenant(body, tenant_id):
        return None
    attempt_id = malformed.identify(body).get("attempt_id")
    return entry_key(tenant_id, attempt_id) if attempt_id else ""
