"""The node among its peers: keeps its lease, takes over the dead, and surveys the broker."""

import contextlib
import os
from collections.abc import Iterator

from pipeline import __version__
from pipeline.broker.connection import Broker
from pipeline.broker.errors import ScriptError
from pipeline.broker.housekeeping import Housekeeping
from pipeline.broker.ledger import switches
from pipeline.broker.nodes import erasures
from pipeline.broker.nodes.lease import Lease, NodeInfo, Renewal, Takeover
from pipeline.broker.nodes.order import drop_judged
from pipeline.broker.survey import survey
from pipeline.entry.parsing import split_ids
from pipeline.entry.times import message_time
from pipeline.errors import NeedsPersonError
from pipeline.events.erasures import Erasure, Erasures
from pipeline.flow import NEVER
from pipeline.telemetry.model import Depth
from procs.runtime.child import Child

# An outage of Redis lets every lease run out. Live nodes get this long to renew theirs.
# A node that starts cannot know whether one has just ended, so it waits as long.
_GRACE_AFTER_OUTAGE = 6.0
_TIDY_INTERVAL = 0.05


class Membership:
    def __init__(self, child: Child, broker: Broker) -> None:
        self._child = child
        self._broker = broker
        node = child.node
        settings = node.settings
        sinks = dict.fromkeys(node.plan.sinks, True)
        info = NodeInfo(os.getppid(), node.store_identity, settings.alerts.digest(), sinks)
        info.has_source = bool(settings.source.url)
        info.version = __version__
        info.keeps_order = settings.broker.order_wait > 0
        self._lease = Lease(broker, info)
        self._housekeeping = Housekeeping(broker)
        self._interval = min(1.0, node.settings.broker.visibility_timeout / 4)
        self.due_at = -NEVER
        self._take_over_from = NEVER
        self._any_dead = False
        self._any_switches = False
        self._clock_offset: float | None = None
        self._disagreements: list[str] = []
        self.depth: Depth | None = None
        self.orphans: list[str] = []
        self.erasures = Erasures()
        self._erased_at = 0
        self.unheeded: list[Erasure] = []  # for the batcher to take

    def broker_time(self, now: float) -> float | None:
        """Unix time by Redis's clock, which all nodes share."""
        return None if self._clock_offset is None else now + self._clock_offset

    def note_outage(self) -> None:
        self.due_at = -NEVER
        self._take_over_from = NEVER

    def renew(self, now: float) -> Renewal:
        renewal = self._lease.renew()
        if self._take_over_from == NEVER:
            self._take_over_from = now + _GRACE_AFTER_OUTAGE
        self._clock_offset = renewal.now_ms / 1000 - now
        if renewal.erased_at > self._erased_at:
            self._learn_erasures()
        self._any_dead |= renewal.any_dead
        self._any_switches |= renewal.any_switches
        for name, ids in renewal.new_peers.items():
            drop_judged(self._broker, name, ids, self._child.heartbeat_if_due)
        self.due_at = now + self._interval
        if self._any_switches:
            with self._optional("logging enablings and disablings"):
                self._log_switches()
        with self._optional("the survey of Redis"):
            self._survey(now)
        with self._optional("housekeeping in Redis"):
            if self._housekeeping.step(now):
                self.due_at = now + _TIDY_INTERVAL
        return renewal

    def take_over(self, now: float) -> Takeover:
        if not self._any_dead or now < self._take_over_from:
            return Takeover()
        takeover = self._lease.take_over()
        self._any_dead = False  # Only now, so that a lost reply is asked for again.
        for name, count in takeover.entries.items():
            self._child.log.warning("node_taken_over", node=name, entries=count)
        return takeover

    def leave(self) -> None:
        self._lease.leave()

    @contextlib.contextmanager
    def _optional(self, what: str) -> Iterator[None]:
        """For work that the stream can go on without."""
        try:
            yield
        except (NeedsPersonError, ScriptError) as error:
            self._child.warnings[what] = f"{what} fails: {error}"
            self._child.repeats.warning("housekeeping_failed", error=str(error))
        else:
            self._child.warnings.pop(what, None)

    def _learn_erasures(self) -> None:
        heeded = erasures.heeded_by(self._broker, self._broker.node)
        if news := erasures.later_than(self._broker, self._erased_at):
            self.erasures.add(news)
            self.unheeded += [erasure for erasure in news if erasure.at > heeded]
            self._erased_at = news[-1].at

    def _log_switches(self) -> None:
        for switch in switches.take(self._broker):
            tenant_id, destination_id = split_ids(switch.subject)
            fields = {"tenant_id": tenant_id, "destination_id": destination_id, "by": switch.by}
            if switch.what == "enabled":
                self._child.log.info("destination_enabled", **fields, at=message_time(switch.id))
            else:
                self._child.log.info("destination_disabled", **fields, at=message_time(switch.id))
        self._any_switches = False  # Only now, so that a lost reply is asked for again.

    def _survey(self, now: float) -> None:
        seen = survey(self._broker)
        self.depth = Depth(now, seen.backlog, seen.pending, seen.dead, seen.oldest_age, seen.queues)
        self.depth.older_nodes = seen.older_nodes()
        self.depth.primary = self._broker.primary
        own = self._child.node.plan.sinks
        self.orphans = [sink for sink in seen.orphaned_sinks() if sink not in own]
        disagreements = seen.disagreements()
        for warning in disagreements:
            if warning not in self._disagreements:
                self._child.log.warning("nodes_disagree", warning=warning)
        self._disagreements = disagreements
