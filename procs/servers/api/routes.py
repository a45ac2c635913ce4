"""The parameters and the answer of each route. These functions block, so they run on threads."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from pipeline.broker.health import history
from pipeline.broker.health.destinations import Destinations, NoSuchDestinationError
from pipeline.broker.health.silences import Silences
from pipeline.errors import EntryError
from pipeline.questions import answers, paging
from pipeline.questions.paging import DEFAULT_ROWS, page
from pipeline.questions.parameters import (
    ALERT_FILTERS,
    ATTEMPT_FILTERS,
    BY,
    DESTINATION,
    TENANT,
    Parameter,
    as_query,
)
from pipeline.store.interface import ForeignPositionError, Searcher
from procs.runtime.node import Node
from procs.runtime.node_status import gather_status
from procs.servers.api.snapshots import Position, Snapshots

QUERY_SECONDS = 4.0
STALL_TIMEOUT = 30.0


class BadRequestError(Exception):
    """A request is invalid. The message starts with the name of the parameter at fault."""


# This is the body of a request to enable or disable. Its name is its title in openapi.json.
class Switch(Struct, forbid_unknown_fields=True):
    tenant_id: str
    destination_id: str


class Question(NamedTuple):
    given: Mapping[str, Any]
    # This is the route and its filters as text. Parsed values would not do, since `since=1h` parses
    # to a later time on every request.
    snapshot_key: Hashable

    @property
    def limit(self) -> int:
        return int(self.given.get("limit", DEFAULT_ROWS))

    @property
    def position(self) -> Position:
        """Where the page starts, for a route that answers with a ranking."""
        position: Position = self.given.get("cursor", (0, ""))
        return position


class Backend:
    """The state that requests share."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.snapshots = Snapshots(node.state.path)
        self._thread_local = threading.local()

    @contextlib.contextmanager
    def destinations(self) -> Iterator[Destinations]:
        """Yields this thread's `Destinations`, which is kept since many rules are slow to load."""
        own = self._thread_local
        if not hasattr(own, "destinations"):
            own.broker = self.node.broker()
            own.destinations = self.node.settings.mode.open_destinations(own.broker)
        with contextlib.closing(own.broker):  # The broker reconnects at its next use.
            yield own.destinations

    def page_of_ranking(
        self, route: str, question: Question, ranked: Callable[[], Iterable[object]]
    ) -> bytes:
        rows = self.snapshots.rows(question.snapshot_key, question.position, question.limit, ranked)
        return page(route, rows, question.limit)


class Listing(NamedTuple):
    name: str
    summary: str
    filters: Sequence[Parameter]
    answer: Callable[[Backend, Question], bytes]
    # This says whether a request may have to read far more than one page.
    may_scan: Callable[[Backend, Question], object]
    required: Sequence[Parameter] = ()

    @property
    def parameters(self) -> list[Parameter]:
        return [*self.required, *self.filters, *paging.page_parameters(self.name)]


def _read_flag(value: str) -> bool:
    if value not in ("true", "false"):
        raise ValueError("expected true or false")
    return value == "true"


def _open_store(
    backend: Backend, question: Question
) -> contextlib.AbstractContextManager[Searcher]:
    return answers.open_store(backend.node.settings.mode.store, question.given, QUERY_SECONDS)


def _attempts(backend: Backend, question: Question) -> bytes:
    given = question.given
    limit = question.limit
    query = as_query(given)
    with _open_store(backend, question) as store:
        if given.get("count"):
            return page("attempts", [(None, {"count": store.count(query)})], 1)
        try:
            rows = store.search(query, limit + 1, given.get("cursor"))
            return page(
                "attempts", ((row.position, row) for row in rows), limit, answers.attempt_json
            )
        except ForeignPositionError:
            raise BadRequestError(f"cursor: {paging.BAD_CURSOR}") from None


def _alerts(backend: Backend, question: Question) -> bytes:
    with contextlib.closing(backend.node.broker()) as broker:
        rows = answers.alerts(broker, question.given, question.given.get("cursor", ""))
        return page("alerts", rows, question.limit)


def _history(backend: Backend, question: Question) -> bytes:
    given = question.given
    with contextlib.closing(backend.node.broker()) as broker:
        rows = history.of_destination(
            broker, given["tenant"], given["destination"], given.get("cursor", "")
        )
        return page("history", rows, question.limit)


def _silences(backend: Backend, question: Question) -> bytes:
    with contextlib.closing(backend.node.broker()) as broker:
        rows = sorted((f"{s.until} {s.id}", s) for s in Silences(broker).active())
    after = question.given.get("cursor", "")
    return page("silences", (row for row in rows if row[0] > after), question.limit)


def status(backend: Backend) -> bytes:
    found = gather_status(backend.node.settings, lambda _: backend.node.broker())
    return msgspec.json.encode(found)


def _destinations(backend: Backend, question: Question) -> bytes:
    def ranked() -> Iterable[object]:
        with backend.destinations() as destinations:
            return destinations.worst_first(question.given.get("tenant"))

    return backend.page_of_ranking("destinations", question, ranked)


def _stats(backend: Backend, question: Question) -> bytes:
    def ranked() -> Iterable[object]:
        with _open_store(backend, question) as store:
            return answers.stats(store, as_query(question.given), question.given["by"])

    return backend.page_of_ranking("stats", question, ranked)


def set_enabled(backend: Backend, ids: Switch, *, enable: bool) -> bool:
    """Enables or disables a destination. Returns False if there is no such destination."""
    with backend.destinations() as destinations:
        try:
            is_known = destinations.set_enabled(
                ids.tenant_id, ids.destination_id, enable=enable, by="api"
            )
        except EntryError as error:
            raise BadRequestError(str(error)) from None
        except NoSuchDestinationError:
            return False
    return is_known or not enable


_COUNT = Parameter(
    "count", _read_flag, "", "Return only the number of matches.", {"type": "boolean"}
)
LISTINGS = (
    Listing(
        name="attempts",
        summary="Saved entries, newest attempt first.",
        filters=(*ATTEMPT_FILTERS, _COUNT),
        answer=_attempts,
        may_scan=lambda _, asked: (
            asked.given.get("count") or asked.given.keys() & {"code", "topic", "contains"}
        ),
    ),
    Listing(
        name="alerts",
        summary="The latest alerts that were raised, newest first.",
        filters=ALERT_FILTERS,
        answer=_alerts,
        may_scan=lambda _, asked: False,
    ),
    Listing(
        name="history",
        summary="One destination's alerts, enablings and disablings, newest first.",
        filters=(),
        answer=_history,
        may_scan=lambda _, asked: False,
        required=(TENANT, DESTINATION),
    ),
    Listing(
        name="silences",
        summary="The silences that have not ended, those that end soonest first.",
        filters=(),
        answer=_silences,
        may_scan=lambda _, asked: False,
    ),
    Listing(
        name="destinations",
        summary="Destinations: disabled ones first, then those with the most consecutive failures.",
        filters=(TENANT,),
        answer=_destinations,
        may_scan=lambda _, asked: False,
    ),
    Listing(
        name="stats",
        summary="Attempts and failures in groups: most failures first, or in time order.",
        filters=ATTEMPT_FILTERS,
        answer=_stats,
        may_scan=lambda backend, asked: (
            not backend.snapshots.has(asked.snapshot_key, asked.position)
        ),
        required=(BY,),
    ),
)
