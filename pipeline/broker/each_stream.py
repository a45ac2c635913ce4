"""Does something to each of several streams, whose servers may be down."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from pipeline.broker.address import Endpoint
from pipeline.broker.connection import Broker
from pipeline.errors import NeedsPersonError, OutageError

T = TypeVar("T")


def try_each(brokers: Iterable[Broker], call: Callable[[Broker], T]) -> dict[int, T | OutageError]:
    """Returns each stream's result or outage. A silent server is waited for only once."""
    results: dict[int, T | OutageError] = {}
    down: set[Endpoint] = set()
    for broker in brokers:
        try:
            if down and broker.locate() in down:
                raise OutageError(f"{broker.name}: its server has just failed for another stream")
            results[broker.partition] = call(broker)
        except OutageError as error:
            results[broker.partition] = error
            if not isinstance(error, NeedsPersonError):
                down.add(broker.primary)
    return results
