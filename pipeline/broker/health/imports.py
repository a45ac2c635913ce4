"""Brings the destinations' health up to date with what Outpost's own records say."""

from collections.abc import Iterable

from pipeline.alerts.rules import Rules
from pipeline.broker.connection import Broker
from pipeline.broker.script import Done, Fields, Script
from pipeline.common.groups import in_groups


class State(Fields):
    """What logmq knows of a destination. Each time is in ms, as text."""

    disabled_at: str | None = None
    # Outpost's record has this `disabled_at`, or once had it.
    mirrored_at: str | None = None
    # This is when logmq itself last disabled the destination, even if it has undone that.
    auto_disabled_at: str | None = None
    has_open_alert: bool = False
    failures: int = 0

    @property
    def outdated_times(self) -> set[str]:
        """logmq's former values of `disabled_at`, which Outpost's record must not keep."""
        times = (self.mirrored_at, self.auto_disabled_at)
        return {time for time in times if time and time != self.disabled_at}


class Streak(Fields):
    destination: str
    rules: Rules
    # These are the record keys of failures that only Outpost has counted.
    failure_keys: list[str]
    # This is the time of a success that only Outpost has seen. It is applied before the failures.
    success_time: str | None = None


class Changes(Fields):
    """Each of the first four has a `disabled_at` for each destination."""

    # Someone has enabled the destination in Outpost since that disabling.
    enabled: dict[str, str] = {}
    # Someone has disabled the destination in Outpost.
    disabled: dict[str, str] = {}
    # Outpost's record now has that time, or no longer has it.
    mirrored: dict[str, str] = {}
    unmirrored: dict[str, str] = {}
    streaks: list[Streak] = []
    # By scope, this has what is left of Outpost's window for `exhausted_retries`.
    exhausted_ms: dict[str, str] = {}


class _ReadStates(Fields):
    destinations: list[str]


class _States(Fields):
    states: dict[str, State] = {}


_READ_STATES = Script("broker.health.read_states", _ReadStates, _States, "reads")
_IMPORT_CHANGES = Script("broker.health.import_changes", Changes, Done)


def read_states(broker: Broker, destinations: Iterable[str]) -> dict[str, State]:
    """Returns the states by destination, leaving out the destinations that are healthy."""
    states: dict[str, State] = {}
    for group in in_groups(destinations, 1000):
        states |= _READ_STATES.run(broker, _ReadStates(destinations=group)).states
    return states


def undone_disablings(broker: Broker) -> set[str]:
    """Returns the destinations that logmq has disabled and then enabled again by itself."""
    with broker.commands() as client:
        disabled_by = client.hgetall(f"{broker.prefix}disabled_by")
        names = disabled_by.keys() - client.hgetall(f"{broker.prefix}disabled").keys()
    return {name.decode() for name in names if disabled_by[name].startswith(b"logmq ")}


def streak_start_ns(broker: Broker, destination: str) -> int:
    """Returns the time of the oldest failure that is kept of the destination's streak."""
    with broker.commands() as client:
        oldest = client.zrange(f"{broker.prefix}failures:{destination}", 0, 0)
    return int(oldest[0][:19]) if oldest else 0


def import_changes(broker: Broker, changes: Changes) -> None:
    if changes != Changes():
        _IMPORT_CHANGES.run(broker, changes)
