"""The history has the latest alerts, enablings and disablings. history.lua stores it."""

from collections.abc import Collection, Iterator

from msgspec import Struct

from pipeline.alerts.verdict import KINDS
from pipeline.broker.connection import Broker
from pipeline.broker.script import Done, Fields, Request, Script
from pipeline.entry.parsing import SEPARATOR, destination_key, split_ids
from pipeline.entry.times import message_time
from pipeline.events.envelope import topic_of_id
from pipeline.flow.work import Told

ALL_TOPICS = tuple(kind.topic for kind in KINDS)


class Filter(Struct, frozen=True):
    tenant_id: str | None = None
    destination_id: str | None = None
    since_ms: int = 0
    # A row at exactly this time does not match.
    until_ms: int | None = None
    alert_id: str | None = None


class RaisedAlert(Struct):
    id: str
    time: str
    topic: str
    tenant_id: str
    destination_id: str
    attempt_id: str


class HistoryRow(Struct):
    time: str
    # This is an alert's topic, "enabled", "disabled", "silenced" or "unsilenced".
    what: str
    by: str
    # These sinks have accepted the alert. It is None for an alert of a release that did not say.
    sinks: list[str] | None
    attempt_id: str | None


class StoredRow(Fields):
    position: str
    # This is the alert's id, or empty for a change.
    event: str
    subject: str
    what: str = ""
    by: str = "logmq"
    sinks: list[str] = []
    are_sinks_known: bool = False


class _Search(Fields, kw_only=True):
    first: str
    last: str
    subject_start: str | None = None
    destination: str | None = None
    event: str | None = None
    # This is the set of the endings of the event ids to match.
    event_ends: dict[str, bool] | None = None
    with_sinks: bool = False


class _Found(Fields):
    rows: list[StoredRow] = []
    next_before: str = ""


class NoteTold(Request):
    told: list[Told]

    def run(self, broker: Broker) -> Done:
        return _NOTE_TOLD.run(broker, self)


class _NoteChange(Fields):
    destination: str
    what: str
    by: str


_NOTE_CHANGE = Script("broker.health.note_change", _NoteChange, Done)
_NOTE_TOLD = Script("broker.health.note_told", NoteTold, Done)
_SEARCH = Script("broker.health.search_history", _Search, _Found, "reads")


def note_change(broker: Broker, tenant_id: str, destination_id: str, what: str, by: str) -> None:
    """With an empty `destination_id`, the change shows for each of the tenant's destinations."""
    _NOTE_CHANGE.run(broker, _NoteChange(destination_key(tenant_id, destination_id), what, by))


def alerts(
    broker: Broker, wanted: Filter, topics: Collection[str] | None = None, before: str = ""
) -> Iterator[tuple[str, RaisedAlert]]:
    """Yields each alert, newest first, after its position. A later call can start `before` that."""
    for row in search(broker, wanted, before, topics=ALL_TOPICS if topics is None else topics):
        time = message_time(row.position)
        topic = topic_of_id(row.event) or ""
        yield row.position, RaisedAlert(row.event, time, topic, *split_ids(row.subject))


def of_destination(
    broker: Broker, tenant_id: str, destination_id: str, before: str = ""
) -> Iterator[tuple[str, HistoryRow]]:
    """Yields a destination's alerts, enablings and disablings, as `alerts` does."""
    for row in search(broker, Filter(tenant_id, destination_id), before, with_sinks=True):
        found = HistoryRow(
            time=message_time(row.position),
            what=topic_of_id(row.event) or row.what,
            by=row.by,
            sinks=sorted(row.sinks) if row.are_sinks_known or row.what else None,
            attempt_id=split_ids(row.subject)[2] or None,
        )
        yield row.position, found


def search(
    broker: Broker,
    wanted: Filter,
    before: str = "",
    *,
    topics: Collection[str] | None = None,
    with_sinks: bool = False,
) -> Iterator[StoredRow]:
    """Yields the matching rows, newest first. With `topics`, only alerts match."""
    args = _Search(
        first=str(max(0, wanted.since_ms)), last="+", event=wanted.alert_id, with_sinks=with_sinks
    )
    if wanted.until_ms is not None:
        if wanted.until_ms <= 0:
            return
        args.last = str(wanted.until_ms - 1)
    if wanted.tenant_id is not None:
        args.subject_start = destination_key(wanted.tenant_id, "")
    if wanted.destination_id is not None:
        args.destination = destination_key("", wanted.destination_id).removeprefix(SEPARATOR)
    if topics is not None:
        args.event_ends = {f"_{kind.bit}": True for kind in KINDS if kind.topic in topics}
    while before != "0-0":
        args.last = f"({before}" if before else args.last
        found = _SEARCH.run(broker, args)
        yield from found.rows
        if not (before := found.next_before):
            return
