"""The supervisor's loop. It has one thread, so it can fork."""

import contextlib
import dataclasses
import os
import select
import time
from collections.abc import Callable

from setproctitle import setproctitle

from pipeline import __version__
from pipeline.broker.connection import Broker
from pipeline.broker.survey import redis_warnings
from pipeline.errors import LogmqError
from pipeline.flow import NEVER
from pipeline.settings import reload
from pipeline.settings.schema import Settings
from pipeline.settings.sizing import make_plan
from pipeline.telemetry.model import NodeReport, ProcessReport
from procs.runtime.child import BEAT_INTERVAL, DRAIN, STOP
from procs.runtime.host import raise_file_limit, this_host
from procs.runtime.logs import make_logger
from procs.runtime.node import Node, connect
from procs.runtime.state_dir import StateDir
from procs.runtime.status_socket import StatusServer
from procs.supervisor import boot
from procs.supervisor.crew import Crew
from procs.supervisor.family import Family
from procs.supervisor.narrator import Narrator
from procs.supervisor.private_redis import PrivateRedis
from procs.supervisor.signals import Signals
from procs.supervisor.systemd import Systemd

# At shutdown_timeout delivery gives up its requests. This is for recording that.
_LAST_ACKS = 2.0


@dataclasses.dataclass(frozen=True)
class Job:
    """What `run` asks of the supervisor beyond serving."""

    load_settings: Callable[[], Settings]
    before_start: Callable[[Broker], None]
    on_report: Callable[[NodeReport], None]
    until_drained: bool


def run(settings: Settings, job: Job) -> None:
    setproctitle("logmq: supervisor")
    raise_file_limit()
    state, systemd = StateDir(settings), Systemd(os.environ)
    with state.claim(), contextlib.ExitStack() as cleanup:
        signals = Signals()
        private = None if settings.redis.url else PrivateRedis(settings, state)
        if private:
            cleanup.callback(private.stop)
            private.start(time.monotonic())

        def keep_waiting() -> bool:
            systemd.extend_start(time.monotonic())
            return not signals.stop

        with contextlib.closing(connect(settings)) as broker:
            if not boot.await_redis(broker, private, keep_waiting):
                return
            warnings = redis_warnings(broker)
            identity = boot.prepare_store(settings)
            job.before_start(broker)
        node = Node(state.node_name(), settings, make_plan(settings, this_host()), state, identity)
        Supervisor(node, job, private, signals, systemd).serve(warnings)


class Supervisor:
    def __init__(
        self, node: Node, job: Job, redis: PrivateRedis | None, signals: Signals, systemd: Systemd
    ) -> None:
        self._job, self._redis, self._signals, self._systemd = job, redis, signals, systemd
        self._log = make_logger("supervisor", node.settings.log.level)
        self._family = Family(node, self._log)
        self._narrator = Narrator(self._log, time.monotonic())
        self._status = StatusServer(node.state)
        self._state = "starting"
        self._tick_at, self._empty_since = -NEVER, NEVER

    def serve(self, redis_warnings: list[str]) -> None:
        family = self._family
        try:
            self._start(redis_warnings)
            while not (self._signals.stop or (self._job.until_drained and self._is_drained())):
                self._turn()
                if self._signals.take_reload():
                    self._reload()
            self._state = "stopping"
            self._systemd.notify("STOPPING=1")
            self._log.info("stopping")
            self._wind_down(family.crews)
            self._narrator.tell_end(self._report(), time.monotonic())
        finally:
            for crew in family.crews:
                family.kill(crew)

    def _start(self, redis_warnings: list[str]) -> None:
        family, node = self._family, self._family.node
        self._narrator.tell_settings(node)
        for warning in redis_warnings:
            self._log.warning("advice", advice=warning)
        for crew in family.crews:
            family.start(crew)
        self._wait(lambda: family.is_up, NEVER)
        family.has_booted, self._state = True, "ready"
        self._log.info("ready", node=node.name, version=__version__, **self._sizes())
        self._systemd.notify("READY=1")

    def _reload(self) -> None:
        """Drains the stages and starts new ones, so order holds whatever the new shard count."""
        family = self._family
        try:
            settings, held_back = reload.merge(family.node.settings, self._job.load_settings())
        except LogmqError as error:
            self._log.error("reload_refused", error=str(error))
            return
        if held_back:
            self._log.warning("restart_needed", settings=held_back)
        self._state = "reloading"
        self._systemd.notify("RELOADING=1")
        self._wind_down([family.stages], leaving=False)
        if self._signals.stop:
            return
        plan = make_plan(settings, this_host())
        family.node = dataclasses.replace(family.node, settings=settings, plan=plan)
        self._log = family.log = self._narrator.log = make_logger("supervisor", settings.log.level)
        self._narrator.tell_settings(family.node)
        family.start(family.stages)
        self._wait(lambda: family.stages.is_up or self._signals.stop, NEVER)
        self._state = "ready"
        self._log.info("reloaded", **self._sizes())
        self._systemd.notify("READY=1")

    def _wind_down(self, crews: list[Crew], *, leaving: bool = True) -> None:
        """Stops in flow order. The batcher ends when its window is empty, and the rest follow."""
        family = self._family
        family.retiring.update(crews)
        deadline = time.monotonic() + family.node.settings.shutdown_timeout + _LAST_ACKS

        def finish(order: bytes, *roles: str) -> None:
            workers = [worker for crew in crews for worker in crew.living(*roles)]
            for worker in workers:
                worker.tell(order, may_exit=True)
            self._wait(lambda: not any(worker.is_alive for worker in workers), deadline)

        for worker in family.living("delivery"):
            worker.tell(DRAIN, may_exit=False)
        finish(STOP if leaving else DRAIN, "intake", "batcher")
        finish(STOP, "shard", "delivery")
        finish(STOP, "collector", "metrics")
        for crew in crews:
            for worker in crew.living():
                self._log.warning("child_killed", child=worker.role, child_pid=worker.pid)
            family.kill(crew)

    def _wait(self, is_done: Callable[[], bool], deadline: float) -> None:
        while not (is_done() or self._signals.impatient) and time.monotonic() < deadline:
            self._turn()

    def _turn(self) -> None:
        family = self._family
        workers = {worker.fileno(): worker for worker in family.living()}
        poller = select.poll()
        for fd in (*workers, self._signals.fileno(), self._status.fileno()):
            poller.register(fd, select.POLLIN)
        restarts = [crew.start_at for crew in family.crews if crew not in family.retiring]
        wait = min([self._tick_at, *restarts]) - time.monotonic()
        for fd, _ in poller.poll(max(0, wait) * 1000):
            if fd in workers:
                family.hear(workers[fd])
            elif fd == self._status.fileno():
                self._status.answer(self._report)
            else:
                self._signals.clear_wakeups()
        now = time.monotonic()
        family.supervise(now)
        if family.stages.is_up:
            self._narrator.tell_outages(family.outages(), now)
        if now >= self._tick_at:
            self._tick_at = now + BEAT_INTERVAL
            self._tick(now)

    def _tick(self, now: float) -> None:
        family = self._family
        suspect = "redis" in family.outages()
        if self._redis and (cause := self._redis.supervise(now, suspect=suspect)):
            family.board.add([(("restarts", "redis"), 1)])
            self._log.error("child_died", child="redis", cause=cause)
        family.board.sample(now)
        report = self._report()
        self._narrator.tell(report, now)
        self._job.on_report(report)
        if family.is_making_progress(now) or family.stages in family.retiring:
            self._systemd.feed_watchdog(now)

    def _report(self) -> NodeReport:
        report = self._family.report(self._state)
        if self._redis and self._redis.pid:
            report.processes.append(ProcessReport("redis", 0, self._redis.pid, self._redis.cpu))
        return report

    def _is_drained(self) -> bool:
        depth = self._family.depth
        if not depth.at or depth.backlog or depth.pending or not self._family.is_up:
            self._empty_since = NEVER
            return False
        # The buffers must be seen empty after the broker was, or events could be on their way in.
        self._empty_since = min(self._empty_since, depth.at)
        return all(
            worker.beat
            and worker.beat.at > self._empty_since
            and not any(s.buffered or s.waiting or s.sending for s in worker.beat.sinks.values())
            for worker in self._family.living("delivery")
        )

    def _sizes(self) -> dict[str, int]:
        plan = self._family.node.plan
        return {"shards": plan.shards, "delivery": plan.delivery, "window": plan.window}
