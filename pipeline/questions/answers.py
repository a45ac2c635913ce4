"""Builds the rows that answer each query, in the form that `--json` and the API give."""

import contextlib
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from pipeline.alerts.verdict import percent
from pipeline.entry.times import ceil_ms, format_ms, format_us
from pipeline.store.interface import Grouping, Query, Row, Searcher, Store, Tally, TooSlowError
from pipeline.store.search import PERIODS_US
from pipeline.store.text_search import TextSearch

if TYPE_CHECKING:
    from pipeline.broker.connection import Broker
    from pipeline.broker.health.history import Filter, RaisedAlert

STAT_KEYS: dict[Grouping, tuple[str, ...]] = {
    "tenant": ("tenant_id",),
    "destination": ("tenant_id", "destination_id"),
    "code": ("code",),
    "topic": ("topic",),
    "hour": ("time",),
    "day": ("time",),
}
# No index helps a search for a text, so a command gives up on one after this long.
TEXT_SEARCH_SECONDS = 20.0
STAT_COUNTS = ("attempts", "failed", "failure_rate")


@contextlib.contextmanager
def open_store(
    store: Store, given: Mapping[str, Any], seconds: float | None = None
) -> Iterator[Searcher]:
    """Opens the store for a question with these ATTEMPT_FILTERS. It may take `seconds`."""
    if not (text := given.get("contains")):
        with contextlib.closing(store.open_reader(seconds)) as reader:
            yield reader
        return
    seconds = seconds or TEXT_SEARCH_SECONDS
    try:
        yield TextSearch(store, text, seconds)
    except TooSlowError:
        raise TooSlowError(
            f"the search was cut short after {seconds:g} s, and older entries may match too; "
            "narrow it with --tenant, --destination, or --since and --until"
        ) from None


def attempt_json(row: Row) -> bytes:
    time = format_us(row.time_us).encode()
    return b'{"event":%b,"attempt":%b,"time":"%b"}' % (row.event, row.attempt, time)


def stats(store: Searcher, query: Query, by: Grouping) -> Iterator[dict[str, object]]:
    """Returns a row for each group: in time order for periods, and otherwise most failures first.

    The store is read before this returns, so the caller may close it before it reads the rows.
    """
    is_time = by in PERIODS_US
    names = STAT_KEYS[by] + STAT_COUNTS
    tallies = store.tally(query, by)
    # The sort is stable, so the last field decides first and the earlier ones break ties.
    for field in ("key",) if is_time else ("key", "attempts", "failed"):
        tallies.sort(key=attrgetter(field), reverse=field != "key")

    def row(tally: Tally) -> dict[str, object]:
        key, attempts, failed = tally
        shown = [format_ms(int(key[0]) // 1000)] if is_time else key
        return dict(zip(names, [*shown, attempts, failed, percent(failed, attempts)], strict=True))

    return map(row, tallies)


def alerts(
    broker: "Broker", given: Mapping[str, Any], before: str = ""
) -> "Iterator[tuple[str, RaisedAlert]]":
    """Returns the matching alerts, newest first, each after its position in the history.

    `given` holds the parsed values of ALERT_FILTERS, by name.
    """
    from pipeline.broker.health import history  # The Redis client is slow to import.

    return history.alerts(broker, history_filter(given), given.get("topic"), before)


def history_filter(given: Mapping[str, Any]) -> "Filter":
    from pipeline.broker.health.history import Filter

    until = given.get("until")
    return Filter(
        tenant_id=given.get("tenant"),
        destination_id=given.get("destination"),
        since_ms=ceil_ms(given.get("since") or 0),
        until_ms=None if until is None else ceil_ms(until),
        alert_id=given.get("id"),
    )
