"""Starts the supervisor's children, reads their heartbeats, and replaces any that die or hang."""

import dataclasses
import importlib
import os
import time
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from pipeline import __version__
from pipeline.entry.partition import MAIN
from pipeline.errors import LogmqError, LostWritesError, SettingsError
from pipeline.flow import NEVER
from pipeline.stages.core import Command
from pipeline.telemetry.counters import Counters
from pipeline.telemetry.model import COUNTERS, Depth, NodeReport, Outage, ProcessReport
from pipeline.telemetry.totals import sum_depths, sum_windows
from procs.runtime.fair_lock import FairLock
from procs.runtime.logs import Logger
from procs.runtime.node import Node, make_window_flags, make_write_counts
from procs.runtime.shared_pace import make_pacers
from procs.supervisor.process import Process, RestartGroup

_CRASH_LOOP_COUNT = 10


class Children:
    """The supervisor's child processes, in groups that restart together.

    The stages are one group, since frames sent to a dead stage are lost. When one stage dies, all
    of them restart, and the new batcher reads the node's pending entries again.
    """

    def __init__(self, node: Node, log: Logger) -> None:
        self.node = node
        self.log = log
        self.counters = Counters()
        self.stages = RestartGroup()
        self._groups: dict[RestartGroup, Callable[[], Mapping[str, Sequence[int]]]] = {
            self.stages: lambda: self.node.plan.stage_indexes
        }
        if node.settings.source.url:
            self._groups[RestartGroup()] = lambda: {"source": [0]}
        if node.settings.intake.tcp or node.settings.intake.http:
            self._groups[RestartGroup()] = lambda: {"intake": [0]}
        self.api = [RestartGroup()] if node.settings.api.listen else []
        self._groups |= dict.fromkeys(self.api, lambda: {"api": [0]})
        if node.settings.metrics.listen or node.settings.mode.health_address:
            self._groups[RestartGroup()] = lambda: {"metrics": [0]}
        self._started_at = time.monotonic()
        self._checked_at = self._started_at
        self.depths = {MAIN: Depth(primary=node.primary)}
        self.has_booted = False
        self.last_death = ""
        self.warnings: dict[str, str] = {}  # These are the supervisor's own warnings, by subject.
        # These groups are stopping, and must not be restarted.
        self.stopping_groups: set[RestartGroup] = set()

    @property
    def groups(self) -> list[RestartGroup]:
        return list(self._groups)

    def living(self, *roles: str) -> list[Process]:
        return [process for group in self._groups for process in group.living(*roles)]

    @property
    def is_up(self) -> bool:
        return all(group.is_up for group in self._groups)

    def is_making_progress(self, now: float) -> bool:
        stages = self.stages
        looping = stages.history.crashes >= _CRASH_LOOP_COUNT and now - stages.started_at < 10
        return stages.is_up and not looping and all(map(_is_responsive, stages.living()))

    def outages(self) -> dict[str, Outage]:
        heartbeats = [process.heartbeat for process in self.living() if process.heartbeat]
        found = {
            name: outage for heartbeat in heartbeats for name, outage in heartbeat.outages.items()
        }
        if self.stages.history.is_looping(time.monotonic() - self.stages.started_at):
            crashes = self.stages.history.crashes
            error = f"the stages have crashed {crashes} times in a row; {self.last_death}"
            remedy = "see `child_died` in the log, and undo any change before the first"
            found["stages"] = Outage(f"{error}; {remedy}", needs_person=True)
        return found

    def start(self, group: RestartGroup) -> None:
        self.stopping_groups.discard(group)
        node = dataclasses.replace(self.node, suspicions=group.history.suspicions())
        roles = self._groups[group]()
        if group is self.stages:
            plan = node.plan
            store = node.settings.mode.store
            needs_lock = plan.partition_count > 1 and store.has_one_writer
            if len(plan.served) > 1:
                # Each batcher would otherwise spend time and memory on a copy of its own.
                importlib.import_module(store.writer_module)
            node = dataclasses.replace(
                node,
                pacers=make_pacers(plan),
                write_counts=make_write_counts(plan),
                window_flags=make_window_flags(plan),
                store_lock=FairLock() if needs_lock else None,
            )
        group.start(node, roles, time.monotonic())

    def read_heartbeats(self, process: Process) -> None:
        for heartbeat in process.heartbeats():
            self.counters.add(heartbeat.counts)
            self.depths |= {depth.partition: depth for depth in heartbeat.depths}
            if heartbeat.suspects is not None:
                self.stages.history.suspect(heartbeat.suspects, process.index)

    def supervise(self, now: float) -> None:
        # If the supervisor itself was suspended, that time does not count as a child's silence.
        elapsed = min(now - self._checked_at, 1.0)
        self._checked_at = now
        for process in self.living():
            process.silence += elapsed
        for group in self._groups:
            if now >= group.start_at and group not in self.stopping_groups:
                self.start(group)
            if culprit := next((process for process in group.processes if process.fault), None):
                self._replace(group, culprit, now)
        if self.stages.history.has_waiting_suspects:
            self._let_one_batcher_try_suspects()

    def pause_or_resume_source(self, report: NodeReport) -> None:
        """Lets the source take messages only while the node can finish them.

        A message that is held through an outage may use up one of the deliveries that its queue
        allows. While the stages restart, the source stays as it was.
        """
        is_saving = any(
            process.heartbeat and process.heartbeat.is_saving for process in self.living()
        )
        if not (report.is_held_up or is_saving):
            return
        for process in self.living("source"):
            process.send(Command.PAUSE if report.is_held_up else Command.RESUME, may_exit=False)

    def kill(self, group: RestartGroup) -> None:
        for process in group.processes:
            process.kill()
        for process in group.processes:
            self.read_heartbeats(process)
        group.processes = []
        group.start_at = NEVER

    def report(self, state: str) -> NodeReport:
        reporting = [(process, process.heartbeat) for process in self.living() if process.heartbeat]
        heartbeats = [heartbeat for _, heartbeat in reporting]
        plan = self.node.plan
        outages = self.outages()
        source = next((heartbeat.source for heartbeat in heartbeats if heartbeat.source), None)
        rejected = round(self.counters.totals.get(("source_rejected",), 0))
        windows = [heartbeat.window for heartbeat in heartbeats if heartbeat.window]
        depth = sum_depths(self.depths, self.depths)
        return NodeReport(
            node=self.node.name,
            pid=os.getpid(),
            version=__version__,
            state="restarting" if state == "ready" and not self.is_up else state,
            uptime=round(time.monotonic() - self._started_at, 1),
            cores=len(os.sched_getaffinity(0)),
            batch_size=self.node.settings.batch.size,
            processes=[
                ProcessReport(p.role, p.index, p.pid, heartbeat.cpu) for p, heartbeat in reporting
            ],
            window=sum_windows(windows, plan),
            depth=replace(depth, backlog=depth.backlog + (source.backlog if source else 0)),
            source=source and replace(source, rejected=rejected),
            sinks=self.counters.sinks(plan, heartbeats, depth.parked),
            outages={name: outage.error for name, outage in outages.items()},
            needs_person=[name for name, outage in outages.items() if outage.needs_person],
            warnings=[
                *self.node.replica_warnings,
                *self.warnings.values(),
                *dict.fromkeys(w for heartbeat in heartbeats for w in heartbeat.warnings),
            ],
            totals=list(self.counters.totals.items()),
            rates={name: self.counters.rate(name) for name in COUNTERS},
            sizings={name: sink.sizing for name, sink in plan.sinks.items()},
            partitions={n: each for n, each in self.depths.items() if n != MAIN},
            served_count=len(plan.served),
        )

    def _let_one_batcher_try_suspects(self) -> None:
        batchers = {process.index: process for process in self.stages.living("batcher")}
        stuck = [n for n, each in batchers.items() if each.heartbeat and each.heartbeat.outages]
        index = self.stages.history.next_to_try(stuck)
        if index is not None and index in batchers:
            batchers[index].send(Command.TRY_SUSPECTS, may_exit=False)

    def _replace(self, group: RestartGroup, culprit: Process, now: float) -> None:
        cause = culprit.fault
        in_outage = bool(self.outages().keys() - {"stages"})
        self.kill(group)
        if culprit.exit_code == LostWritesError.exit_code:
            # Redis lost writes. That is not a crash, so no entry is suspected of causing it.
            group.start_at = now
            group.history.forget_suspects()
            self.counters.add([(("restarts", culprit.role), 1)])
            self.log.warning("redis_lost_writes", error=cause)
            return
        # The number of partitions was changed while this node was paused, and no restart will help.
        if culprit.role == "batcher" and culprit.exit_code == SettingsError.exit_code:
            raise SettingsError(cause)
        if not self.has_booted:
            failure = LogmqError(f"the {culprit.role} failed to start: {cause}")
            failure.exit_code = culprit.failure[0] if culprit.failure else 1
            raise failure
        worked_for = (culprit.heartbeat.at if culprit.heartbeat else 0) - group.started_at
        delay = group.history.crashed(worked_for, in_outage=in_outage)
        group.start_at = now + delay
        self.last_death = f"the last to die was the {culprit.role}: {cause}"
        self.counters.add([(("restarts", culprit.role), 1)])
        self.log.error(
            "child_died",
            child=culprit.role,
            child_pid=culprit.pid,
            cause=cause,
            restart_in=None if group in self.stopping_groups else delay,
        )


def _is_responsive(process: Process) -> bool:
    """A stage whose Redis does not answer is silent for a few seconds in each of its tries."""
    return process.silence < 2 or bool(process.heartbeat and "redis" in process.heartbeat.outages)
