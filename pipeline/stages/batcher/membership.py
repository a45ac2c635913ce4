"""Renews the node's lease each second, and then sees to whatever that reply calls for."""

from collections import deque
from typing import NamedTuple

from pipeline import __version__
from pipeline.broker.errors import ScriptError
from pipeline.broker.health.changes import TakeChanges, TakenChanges
from pipeline.broker.health.destinations import FIRST_CURSOR
from pipeline.broker.housekeeping import ForgetStreaks, Forgotten, Sweep, Swept
from pipeline.broker.nodes.lease import (
    PROTOCOL,
    Leave,
    NodeInfo,
    Renewal,
    RenewLease,
    TakeOver,
    Takeover,
)
from pipeline.broker.nodes.order import Pruned, PruneUnjudged
from pipeline.broker.overview import GetOverview, Overview
from pipeline.broker.script import Request
from pipeline.entry.parsing import split_ids
from pipeline.entry.partition import MAIN
from pipeline.entry.times import message_time
from pipeline.errors import NeedsPersonError
from pipeline.flow import NEVER
from pipeline.settings.schema import Settings
from pipeline.stages.core import Failure
from pipeline.stages.status import Status
from pipeline.telemetry.model import Depth

# An outage of Redis lets every lease expire, so live nodes get this long to renew theirs before any
# is taken over. A node that starts cannot know whether an outage has just ended, and waits too.
_GRACE_AFTER_OUTAGE = 6.0
_RECENT_SECONDS = 60
_FORGET_INTERVAL = 10.0
_SWEEP_INTERVAL = 0.05
# The stream can go on without these, so a failure that waiting will not end is only a warning.
_OPTIONAL: dict[type, str] = {
    TakeChanges: "logging enablings and disablings",
    GetOverview: "the survey of Redis",
    ForgetStreaks: "housekeeping of old streaks",
    Sweep: "housekeeping in Redis",
}


class Identity(NamedTuple):
    """What other nodes are told of this one, beyond its settings."""

    pid: int
    store: str


class Membership:
    def __init__(
        self, settings: Settings, identity: Identity, status: Status, partition: int
    ) -> None:
        self._partition = partition
        self._status = status
        self._info = NodeInfo(
            pid=identity.pid,
            store=identity.store,
            rules=settings.alerts.digest(),
            sinks={sink.name: True for sink in settings.sinks},
            has_source=bool(settings.source.url),
            keeps_order=settings.broker.order_wait > 0,
            version=__version__,
            protocol=PROTOCOL,
        )
        self._detects_widespread = settings.alerts.widespread_percent > 0
        self._lease_ms = settings.broker.lease_ms
        self._sinks_ttl_ms = settings.broker.sinks_ttl_ms
        self._interval = min(1.0, settings.broker.visibility_timeout / 4)
        self._chores: deque[Request] = deque()
        self._has_joined = False
        self._renew_at = -NEVER
        self._take_over_at = NEVER
        self._clock_offset: float | None = None
        # Each of these two stays set until its reply has come, so that a lost reply is asked for
        # again.
        self._has_dead_nodes = False
        self._has_changes = False
        self._sweep_rank = 0
        self._forget_cursor = FIRST_CURSOR
        self._forget_at = -NEVER
        self._disagreements: list[str] = []
        self.depth: Depth | None = None
        self.orphaned_sinks: list[str] = []

    @property
    def has_chores(self) -> bool:
        return bool(self._chores)

    @property
    def due_at(self) -> float:
        return -NEVER if self._chores else self._renew_at

    def broker_time(self, now: float) -> float | None:
        """Returns the Unix time by Redis's clock, which all nodes share, once that is known."""
        return None if self._clock_offset is None else now + self._clock_offset

    def next_request(self) -> Request:
        """Call this from `due_at` on."""
        if self._chores:
            return self._chores.popleft()
        joins = not self._has_joined
        return RenewLease(joins=joins, info=self._info, lease_ms=self._lease_ms)

    def leave(self) -> Leave:
        return Leave(sinks_ttl_ms=self._sinks_ttl_ms)

    def note_read(self, count: int) -> None:
        self._info.recent += count

    def add_chores(self, requests: list[Request]) -> None:
        """These are made before the next read. An outage forgets them."""
        self._chores += requests

    def note_reply(self, request: Request, reply: object, now: float) -> None:
        self._status.warnings.pop(_OPTIONAL.get(type(request), ""), None)
        match reply:
            case Renewal():
                self._note_renewal(reply, now)
            case Pruned(remaining_ids=[_, *_]):
                self._chores.appendleft(PruneUnjudged(node=reply.node, ids=reply.remaining_ids))
            case TakenChanges():
                self._log_changes(reply)
            case Overview():
                self._note_overview(reply, now)
            case Forgotten():
                self._forget_cursor = reply.cursor
            case Swept():
                self._sweep_rank = reply.next_rank or 0
                if reply.next_rank is not None:
                    self._renew_at = now + _SWEEP_INTERVAL
            case Takeover():
                self._has_dead_nodes = False
                for node, count in reply.entries_by_node.items():
                    self._status.warning("node_taken_over", node=node, entries=count)

    def tolerates(self, failure: Failure) -> bool:
        """Returns whether the failure is only worth a warning, which it then gives."""
        chore = _OPTIONAL.get(type(failure.request))
        if not (chore and isinstance(failure.error, NeedsPersonError | ScriptError)):
            return False
        self._status.warnings[chore] = f"{chore} fails: {failure.error}"
        self._status.repeating("housekeeping_failed", error=str(failure.error))
        return True

    def note_outage(self) -> None:
        self._chores.clear()
        self._renew_at = -NEVER
        self._take_over_at = NEVER

    def _note_renewal(self, renewal: Renewal, now: float) -> None:
        self._has_joined = True
        self._info.recent = int(self._info.recent * (1 - self._interval / _RECENT_SECONDS))
        self._renew_at = now + self._interval
        self._take_over_at = min(self._take_over_at, now + _GRACE_AFTER_OUTAGE)
        self._clock_offset = renewal.now_ms / 1000 - now
        self._has_dead_nodes |= renewal.has_dead_nodes
        self._has_changes |= renewal.has_changes

        chores = self._chores
        chores += [PruneUnjudged(node=node, ids=ids) for node, ids in renewal.new_peers.items()]
        if self._has_changes:
            chores.append(TakeChanges())
        chores.append(GetOverview())
        if now >= self._forget_at:
            self._forget_at = now + _FORGET_INTERVAL
            chores.append(ForgetStreaks(cursor=self._forget_cursor))
        if renewal.has_kept:
            chores.append(Sweep(rank=self._sweep_rank))
        if self._has_dead_nodes and now >= self._take_over_at:
            chores.append(TakeOver(lease_ms=self._lease_ms, sinks_ttl_ms=self._sinks_ttl_ms))

    def _log_changes(self, taken: TakenChanges) -> None:
        self._has_changes = False
        for change in taken.changes:
            tenant_id, destination_id = split_ids(change.subject)
            fields = {"tenant_id": tenant_id, "destination_id": destination_id, "by": change.by}
            if change.what == "enabled":
                self._status.info("destination_enabled", **fields, at=message_time(change.id))
            else:
                self._status.info("destination_disabled", **fields, at=message_time(change.id))

    def _note_overview(self, overview: Overview, now: float) -> None:
        self.depth = depth_of(overview, self._partition, now)
        self.depth.is_widespread &= self._detects_widespread
        own_sinks = self._info.sinks
        self.orphaned_sinks = [sink for sink in overview.orphaned_sinks() if sink not in own_sinks]
        disagreements = overview.disagreements() if self._partition == MAIN else []
        for warning in disagreements:
            if warning not in self._disagreements:
                self._status.warning("nodes_disagree", warning=warning)
        self._disagreements = disagreements


def depth_of(overview: Overview, partition: int, now: float) -> Depth:
    return Depth(
        at=now,
        partition=partition,
        backlog=overview.backlog,
        pending=overview.pending,
        dead=overview.dead,
        oldest_age=overview.oldest_age,
        parked=overview.parked,
        disabled=overview.disabled,
        is_widespread=overview.widespread is not None,
        node_count=len(overview.live_nodes()),
        primary=overview.primary,
    )
