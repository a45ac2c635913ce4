"""What each route takes and answers. These block, so they run on threads."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from pipeline.broker.health.destinations import Destinations, NoSuchDestinationError
from pipeline.errors import EntryError
from pipeline.questions import answers, paging
from pipeline.questions.paging import DEFAULT_ROWS, page
from pipeline.questions.parameters import (
    ALERT_FILTERS,
    ATTEMPT_FILTERS,
    BY,
    TENANT,
    Parameter,
    as_query,
)
from pipeline.store.interface import ForeignPositionError, Reader
from procs.runtime.node import Node
from procs.servers.api.snapshots import Position, Snapshots

QUERY_SECONDS = 4.0


class BadRequestError(Exception):
    """Its message starts with the parameter's name."""


class Switch(Struct, forbid_unknown_fields=True):
    tenant_id: str
    destination_id: str


class Question(NamedTuple):
    given: Mapping[str, Any]
    wording: Hashable  # the route and its filters as written, since `1h` means later each time

    @property
    def limit(self) -> int:
        return int(self.given.get("limit", DEFAULT_ROWS))

    @property
    def position(self) -> Position:
        """In a ranking."""
        position: Position = self.given.get("cursor", (0, ""))
        return position


class Backend:
    """What outlasts a request."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.snapshots = Snapshots(node.state.path)
        self._of_thread = threading.local()

    @contextlib.contextmanager
    def destinations(self) -> Iterator[Destinations]:
        """Each thread keeps its own, since many alert rules are slow to prepare."""
        own = self._of_thread
        if not hasattr(own, "destinations"):
            own.broker = self.node.broker()
            own.destinations = self.node.settings.mode.open_destinations(own.broker)
        with contextlib.closing(own.broker):  # It connects anew at its next use.
            yield own.destinations

    def page_of_ranking(
        self, route: str, question: Question, ranked: Callable[[], Iterable[object]]
    ) -> bytes:
        rows = self.snapshots.rows(question.wording, question.position, question.limit, ranked)
        return page(route, rows, question.limit)


class Listing(NamedTuple):
    name: str
    summary: str
    filters: Sequence[Parameter]
    answer: Callable[[Backend, Question], bytes]
    # Whether it may have to read far more than a page.
    may_scan: Callable[[Backend, Question], object]
    required: Sequence[Parameter] = ()

    @property
    def parameters(self) -> list[Parameter]:
        return [*self.required, *self.filters, *paging.page_parameters(self.name)]


def _read_flag(value: str) -> bool:
    if value not in ("true", "false"):
        raise ValueError("expected true or false")
    return value == "true"


def _open_store(backend: Backend) -> contextlib.AbstractContextManager[Reader]:
    return contextlib.closing(backend.node.settings.mode.store.open_reader(QUERY_SECONDS))


def _attempts(backend: Backend, question: Question) -> bytes:
    given = question.given
    limit = question.limit
    query = as_query(given)
    with _open_store(backend) as store:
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


def _destinations(backend: Backend, question: Question) -> bytes:
    def ranked() -> Iterable[object]:
        with backend.destinations() as destinations:
            return destinations.worst_first(question.given.get("tenant"))

    return backend.page_of_ranking("destinations", question, ranked)


def _stats(backend: Backend, question: Question) -> bytes:
    def ranked() -> Iterable[object]:
        with _open_store(backend) as store:
            return answers.stats(store, as_query(question.given), question.given["by"])

    return backend.page_of_ranking("stats", question, ranked)


def switch(backend: Backend, ids: Switch, *, enable: bool) -> bool:
    """Returns False if there is no such destination."""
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


_COUNT = Parameter("count", _read_flag, "", "Give only how many match.", {"type": "boolean"})
LISTINGS = (
    Listing(
        "attempts",
        "Saved entries, newest attempt first.",
        (*ATTEMPT_FILTERS, _COUNT),
        _attempts,
        lambda _, asked: asked.given.get("count") or asked.given.keys() & {"code", "topic"},
    ),
    Listing(
        "alerts",
        "The latest alerts that were raised, newest first.",
        ALERT_FILTERS,
        _alerts,
        lambda _, asked: False,
    ),
    Listing(
        "destinations",
        "Destinations: the disabled first, then by failures.",
        (TENANT,),
        _destinations,
        lambda _, asked: False,
    ),
    Listing(
        "stats",
        "Attempts and failures: the most failed first, or in time order.",
        ATTEMPT_FILTERS,
        _stats,
        lambda backend, asked: not backend.snapshots.has(asked.wording, asked.position),
        (BY,),
    ),
)
