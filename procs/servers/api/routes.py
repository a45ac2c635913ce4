"""What each route takes and answers. These block, so they run on threads."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from msgspec import Struct

from pipeline.broker.ledger.destinations import NoSuchDestinationError
from pipeline.errors import EntryError
from pipeline.questions import answers, paging
from pipeline.questions.paging import USUAL_ROWS, page
from pipeline.questions.parameters import (
    ALERT_FILTERS,
    ATTEMPT_FILTERS,
    BY,
    TENANT,
    Parameter,
    as_query,
)
from pipeline.store.interface import ForeignPlaceError
from pipeline.store.types import open_reader
from procs.runtime.node import Node, open_destinations

QUERY_SECONDS = 4.0
Given = Mapping[str, Any]


class BadRequestError(Exception):
    """Its message starts with the parameter's name."""


class Switch(Struct, forbid_unknown_fields=True):
    tenant_id: str
    destination_id: str


class Listing(NamedTuple):
    name: str
    summary: str
    filters: Sequence[Parameter]
    answer: Callable[[Node, Given], bytes]
    may_scan: Callable[[Given], object]  # whether it may have to read far more than a page
    required: Sequence[Parameter] = ()

    @property
    def parameters(self) -> list[Parameter]:
        return [*self.required, *self.filters, *paging.page_parameters(self.name)]


def _read_flag(value: str) -> bool:
    if value not in ("true", "false"):
        raise ValueError("expected true or false")
    return value == "true"


def _attempts(node: Node, given: Given) -> bytes:
    query, limit = as_query(given), given.get("limit", USUAL_ROWS)
    with contextlib.closing(open_reader(node.settings.store_url, QUERY_SECONDS)) as store:
        if given.get("count"):
            return page("attempts", [(None, {"count": store.count(query)})], 1)
        try:
            rows = store.search(query, limit + 1, given.get("cursor"))
            return page("attempts", ((row.place, row) for row in rows), limit, answers.attempt_json)
        except ForeignPlaceError:
            raise BadRequestError(f"cursor: {paging.BAD_CURSOR}") from None


def _alerts(node: Node, given: Given) -> bytes:
    with contextlib.closing(node.broker()) as broker:
        rows = answers.alerts(broker, given, given.get("cursor", ""))
        return page("alerts", rows, given.get("limit", USUAL_ROWS))


def _destinations(node: Node, given: Given) -> bytes:
    with contextlib.closing(node.broker()) as broker:
        rows = open_destinations(node.settings, broker).worst_first(given.get("tenant"))
    return _by_rank("destinations", rows, given)


def _stats(node: Node, given: Given) -> bytes:
    with contextlib.closing(open_reader(node.settings.store_url, QUERY_SECONDS)) as store:
        return _by_rank("stats", answers.stats(store, as_query(given), given["by"]), given)


def _by_rank(route: str, rows: Sequence[object], given: Given) -> bytes:
    rest = islice(enumerate(rows, 1), given.get("cursor", 0), None)
    return page(route, rest, given.get("limit", USUAL_ROWS))


def switch(node: Node, ids: Switch, *, enable: bool) -> bool:
    """Returns False if there is no such destination."""
    with contextlib.closing(node.broker()) as broker:
        destinations = open_destinations(node.settings, broker)
        try:
            is_known = destinations.switch(ids.tenant_id, ids.destination_id, enable=enable)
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
        lambda given: given.get("count") or given.keys() & {"code", "topic"},
    ),
    Listing(
        "alerts",
        "The latest alerts that were raised, newest first.",
        ALERT_FILTERS,
        _alerts,
        lambda given: False,
    ),
    Listing(
        "destinations",
        "Destinations: the disabled first, then by failures.",
        (TENANT,),
        _destinations,
        lambda given: False,
    ),
    Listing(
        "stats",
        "Attempts and failures: the most failed first, or in time order.",
        ATTEMPT_FILTERS,
        _stats,
        lambda given: True,
        (BY,),
    ),
)
