"""Keeps the ledger in step with a sender that has its own records of its destinations."""

from collections.abc import Sequence

from msgspec import Struct

from pipeline.alerts.rules import Rules
from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script


class Mark(Struct, frozen=True):
    at: str  # when the destination was disabled, in ms
    is_mirrored: bool  # The sender's record has it too, or had it.


class Streak(Fields):
    destination: str
    keys: list[str]  # of its failures
    rules: Rules


class Changes(Fields):
    """Each dict is by destination, and has a mark's time."""

    enabled: dict[str, str] = {}  # since that mark
    written: dict[str, str] = {}  # The mark is now mirrored.
    disabled: dict[str, str] = {}  # by the sender itself
    streaks: list[Streak] = []
    exhausted: dict[str, str] = {}  # by scope, the ms that are left of its window


_ADOPT = Script("ledger/adopt.lua", Changes, Fields)


def read_marks(broker: Broker, destinations: Sequence[str]) -> dict[str, Mark]:
    if not destinations:
        return {}
    with broker.commands() as client, client.pipeline(transaction=False) as pipe:
        pipe.hmget(f"{broker.prefix}disabled", destinations)
        pipe.hmget(f"{broker.prefix}mirrored", destinations)
        rows = zip(destinations, *pipe.execute(), strict=True)
    return {name: Mark(at.decode(), at == mirrored) for name, at, mirrored in rows if at}


def adopt(broker: Broker, changes: Changes) -> None:
    if changes != Changes():
        _ADOPT.run(broker, changes)
