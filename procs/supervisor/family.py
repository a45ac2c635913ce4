"""The supervisor's children: starts them, hears their beats, and replaces the dead and the hung."""

import dataclasses
import os
import time
from collections.abc import Callable

from pipeline import __version__
from pipeline.errors import LogmqError
from pipeline.flow import NEVER
from pipeline.telemetry.board import Board
from pipeline.telemetry.model import COUNTERS, Depth, NodeReport, ProcessReport, WindowState
from procs.runtime.logs import Logger
from procs.runtime.node import Node
from procs.supervisor.crew import Crew, Worker

_CRASH_LOOP = 10


class Family:
    """The stages are one crew: frames sent to a dead peer are lost, so when one stage dies all
    restart, and the new batcher reads the node's pending entries again."""

    def __init__(self, node: Node, log: Logger) -> None:
        self.node, self.log = node, log
        self.board = Board()
        self.stages = Crew()
        self._crews: dict[Crew, Callable[[], dict[str, int]]] = {self.stages: self._stage_counts}
        if node.settings.intake.tcp or node.settings.intake.http:
            self._crews[Crew()] = lambda: {"intake": 1}
        if node.settings.metrics.listen:
            self._crews[Crew()] = lambda: {"metrics": 1}
        self._born = self._checked_at = time.monotonic()
        self.depth = Depth()
        self.has_booted = False
        self.retiring: set[Crew] = set()  # crews that are not to be restarted

    @property
    def crews(self) -> list[Crew]:
        return list(self._crews)

    def living(self, *roles: str) -> list[Worker]:
        return [worker for crew in self._crews for worker in crew.living(*roles)]

    @property
    def is_up(self) -> bool:
        return all(crew.is_up for crew in self._crews)

    def is_making_progress(self, now: float) -> bool:
        stages = self.stages
        looping = stages.history.crashes >= _CRASH_LOOP and now - stages.started_at < 10
        return stages.is_up and not looping and all(w.silence < 2 for w in stages.living())

    def outages(self) -> dict[str, str]:
        beats = [worker.beat for worker in self.living() if worker.beat]
        return {name: error for beat in beats for name, error in beat.outages.items()}

    def start(self, crew: Crew) -> None:
        self.retiring.discard(crew)
        node = dataclasses.replace(self.node, strikes=crew.history.strikes())
        crew.start(node, self._crews[crew](), time.monotonic())

    def hear(self, worker: Worker) -> None:
        for beat in worker.listen():
            self.board.add(beat.counts)
            self.depth = beat.depth or self.depth
            if beat.dose is not None:
                self.stages.history.dosed(beat.dose)

    def supervise(self, now: float) -> None:
        # Time that the supervisor itself was stopped for is not held against a child.
        elapsed, self._checked_at = min(now - self._checked_at, 1.0), now
        for worker in self.living():
            worker.silence += elapsed
        for crew in self._crews:
            if now >= crew.start_at and crew not in self.retiring:
                self.start(crew)
            if culprit := next((worker for worker in crew.workers if worker.fault), None):
                self._replace(crew, culprit, now)

    def kill(self, crew: Crew) -> None:
        for worker in crew.workers:
            worker.kill()
        for worker in crew.workers:
            self.hear(worker)
        crew.workers, crew.start_at = [], NEVER

    def report(self, state: str) -> NodeReport:
        heard = [(worker, worker.beat) for worker in self.living() if worker.beat]
        beats, plan = [beat for _, beat in heard], self.node.plan
        idle = WindowState(limit=plan.window, byte_limit=plan.window_bytes)
        return NodeReport(
            node=self.node.name,
            pid=os.getpid(),
            version=__version__,
            state="restarting" if state == "ready" and not self.is_up else state,
            uptime=round(time.monotonic() - self._born, 1),
            cores=len(os.sched_getaffinity(0)),
            batch_size=self.node.settings.batch.size,
            processes=[ProcessReport(w.role, w.index, w.pid, beat.cpu) for w, beat in heard],
            window=next((beat.window for beat in beats if beat.window), idle),
            depth=self.depth,
            sinks=self.board.sinks(plan, beats, self.depth.parked),
            outages=self.outages(),
            totals=list(self.board.totals.items()),
            rates={name: self.board.rate(name) for name in COUNTERS},
            sizings={name: sink.sizing for name, sink in plan.sinks.items()},
        )

    def _stage_counts(self) -> dict[str, int]:
        plan = self.node.plan
        return {"collector": 1, "delivery": plan.delivery, "shard": plan.shards, "batcher": 1}

    def _replace(self, crew: Crew, culprit: Worker, now: float) -> None:
        cause, in_outage = culprit.fault, bool(self.outages())
        self.kill(crew)
        if not self.has_booted:
            failure = LogmqError(f"the {culprit.role} failed to start: {cause}")
            failure.exit_code = culprit.last_word[0] if culprit.last_word else 1
            raise failure
        worked_for = (culprit.beat.at if culprit.beat else 0) - crew.started_at
        delay = crew.history.crashed(worked_for, in_outage=in_outage)
        crew.start_at = now + delay
        self.board.add([(("restarts", culprit.role), 1)])
        self.log.error(
            "child_died",
            child=culprit.role,
            child_pid=culprit.pid,
            cause=cause,
            restart_in=None if crew in self.retiring else delay,
        )
