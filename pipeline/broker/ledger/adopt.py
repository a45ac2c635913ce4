"""Keeps the ledger in step with a sender that has its own records of its destinations."""

from collections.abc import Iterable

from pipeline.alerts.rules import Rules
from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script
from pipeline.common.groups import in_groups


class Standing(Fields):
    """A mark is when the destination was disabled, in ms."""

    mark: str | None = None
    mirrored: str | None = None  # the mark that the sender's record has, or had
    own: str | None = None  # the latest mark, if logmq made it, even if it has taken it back
    has_alert: bool = False
    failures: int = 0

    @property
    def withdrawn(self) -> set[str]:
        """logmq's former marks, which the sender's record must not keep."""
        return {mark for mark in (self.mirrored, self.own) if mark and mark != self.mark}


class Streak(Fields):
    destination: str
    rules: Rules
    keys: list[str]  # of failures that only the sender has counted
    success: str | None = None  # the stamp of one that only the sender has seen; it comes first


class Changes(Fields):
    """Each dict is by destination, and has a mark."""

    enabled: dict[str, str] = {}  # since that mark
    written: dict[str, str] = {}  # The mark is now mirrored.
    cleared: dict[str, str] = {}  # It no longer is.
    disabled: dict[str, str] = {}  # by the sender itself
    streaks: list[Streak] = []
    exhausted: dict[str, str] = {}  # by scope, the ms that are left of its window


class _StandingArgs(Fields):
    destinations: list[str]


class _Standings(Fields):
    standings: dict[str, Standing] = {}


_STANDING = Script("ledger/standing.lua", _StandingArgs, _Standings, "reads")
_ADOPT = Script("ledger/adopt.lua", Changes, Fields)


def read_standings(broker: Broker, destinations: Iterable[str]) -> dict[str, Standing]:
    """It leaves out those that are well."""
    standings: dict[str, Standing] = {}
    for group in in_groups(destinations, 1000):
        standings |= _STANDING.run(broker, _StandingArgs(group)).standings
    return standings


def streak_start_ns(broker: Broker, destination: str) -> int:
    """Of the oldest failure that is kept of it."""
    with broker.commands() as client:
        oldest = client.zrange(f"{broker.prefix}failures:{destination}", 0, 0)
    return int(oldest[0][:19]) if oldest else 0


def adopt(broker: Broker, changes: Changes) -> None:
    if changes != Changes():
        _ADOPT.run(broker, changes)
