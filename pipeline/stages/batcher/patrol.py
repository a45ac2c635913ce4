"""Visits the streams that have no batcher on this node, one at a time.

It notes the depth of each partition that the node does not serve, so that its metrics cover the
whole service. And it moves what senders still add to the stream of a former partition.
"""

from collections import deque

from pipeline.broker.layout.former import EmptyFormerPartition
from pipeline.broker.overview import GetOverviewOf, Overview
from pipeline.entry.partition import MAIN, all_partitions
from pipeline.errors import NeedsPersonError, OutageError
from pipeline.flow import NEVER
from pipeline.settings.sizing import Plan
from pipeline.stages.batcher.membership import depth_of
from pipeline.stages.core import At, Failure, From
from pipeline.stages.status import Status
from pipeline.telemetry.model import Depth

_INTERVAL = 2.0


class Patrol:
    """It adds its requests to `actions`."""

    def __init__(self, plan: Plan, status: Status, actions: list[object]) -> None:
        self._status = status
        self._actions = actions
        self._unserved = sorted({*all_partitions(plan.partition_count)} - {*plan.served})
        self._visits: deque[GetOverviewOf | EmptyFormerPartition] = deque()
        self._start_at = -NEVER
        self._depths: list[Depth] = []

    def take_depths(self) -> list[Depth]:
        depths = self._depths
        self._depths = []
        return depths

    def note_overview(self, main: Overview, now: float) -> None:
        if self._visits or now < self._start_at:
            return
        self._start_at = now + _INTERVAL
        self._visits += map(GetOverviewOf, self._unserved)
        self._visits += map(EmptyFormerPartition, main.former_numbers)
        self._start_next()

    def receive(self, message: From, now: float) -> None:
        visit = self._visits.popleft()
        self._start_next()
        reply = message.reply
        if isinstance(reply, Overview):
            self._depths.append(depth_of(reply, visit.partition, now))
        elif isinstance(reply, Failure):
            is_passing = isinstance(reply.error, OutageError)
            if not is_passing or isinstance(reply.error, NeedsPersonError):
                self._status.repeating("housekeeping_failed", error=str(reply.error))

    def _start_next(self) -> None:
        if self._visits:
            self._actions.append(At(MAIN, self._visits[0]))
