"""The supervisor's loop. It has only one thread, so that it can fork safely."""

import dataclasses
import select
import time
from collections.abc import Callable

from pipeline import __version__
from pipeline.broker.connection import Broker
from pipeline.errors import LogmqError
from pipeline.flow import NEVER
from pipeline.settings import reload
from pipeline.settings.schema import Settings
from pipeline.settings.sizing import make_plan
from pipeline.stages.core import Command
from pipeline.telemetry.model import NodeReport, ProcessReport
from pipeline.telemetry.totals import sum_depths
from procs.runtime.child import HEARTBEAT_INTERVAL
from procs.runtime.host import this_host
from procs.runtime.logs import flush_logs, make_logger
from procs.runtime.node import Node
from procs.runtime.status_socket import StatusServer
from procs.supervisor.children import Children
from procs.supervisor.node_log import NodeLog
from procs.supervisor.private_redis import PrivateRedis
from procs.supervisor.process import HANG_TIMEOUT, Process, RestartGroup
from procs.supervisor.signals import Signals
from procs.supervisor.systemd import Systemd

# At shutdown_timeout, delivery abandons its requests. The stages get this much longer to record
# that in Redis.
_LAST_ACKS_SECONDS = 2.0
_MAX_STARTS_AFTER_RELOAD = 3
# Each look at the children costs time for every one of them, so many heartbeats are read at once.
_GATHER_SECONDS = 0.01


@dataclasses.dataclass(frozen=True)
class Job:
    """What `logmq run` asks of the supervisor besides serving."""

    load_settings: Callable[[], Settings]
    before_start: Callable[[Broker], None]
    on_report: Callable[[NodeReport], None]
    until_drained: bool
    on_settings: Callable[[Settings], None]  # This is called at the start, and after each reload.


class Supervisor:
    def __init__(
        self, node: Node, job: Job, redis: PrivateRedis | None, signals: Signals, systemd: Systemd
    ) -> None:
        self._job = job
        self._redis = redis
        self._signals = signals
        self._systemd = systemd
        self._log = make_logger("supervisor", node.settings.log.level)
        self._children = Children(node, self._log)
        self._node_log = NodeLog(self._log, time.monotonic())
        self._status = StatusServer(node.state)
        self._state = "starting"
        self._has_lost_state = False
        self._tick_at = -NEVER
        self._empty_since = NEVER

    @property
    def settings(self) -> Settings:
        """The settings in force, as of the latest reload."""
        return self._children.node.settings

    def serve(self, redis_warnings: list[str]) -> bool:
        """Runs the node. Returns True if its state folder was removed, and it must start again."""
        children = self._children
        try:
            self._start(redis_warnings)
            while not (self._is_finished() or self._has_lost_state):
                self._poll()
                if self._signals.take_reload():
                    self._reload()
            must_restart = not self._is_finished()
            if must_restart:
                self._log.error("state_dir_removed", path=str(children.node.state.path))
            else:
                self._systemd.notify("STOPPING=1")
            self._state = "stopping"
            self._log.info("stopping")
            self._stop_groups(children.groups)
            self._node_log.note_end(self._report(), time.monotonic())
        finally:
            for group in children.groups:
                children.kill(group)
            self._status.close()
            flush_logs(NEVER)
        return must_restart

    def _is_finished(self) -> bool:
        return self._signals.stop or (self._job.until_drained and self._is_drained())

    def _start(self, redis_warnings: list[str]) -> None:
        children = self._children
        node = self._children.node
        self._job.on_settings(node.settings)
        self._node_log.note_settings(node)
        for warning in redis_warnings:
            self._log.warning("advice", advice=warning)
        for group in children.groups:
            children.start(group)
        self._wait(lambda: children.is_up, NEVER)
        children.node = dataclasses.replace(node, erasures=())
        children.has_booted = True
        self._state = "ready"
        self._tick_at = -NEVER
        self._log.info("ready", node=node.name, version=__version__, **self._sizes())
        self._systemd.notify("READY=1")

    def _reload(self) -> None:
        """Drains the stages and starts new ones, which keeps the order if the shards change."""
        children = self._children
        before = self.settings
        try:
            settings, needing_restart = reload.merge(before, self._job.load_settings())
        except LogmqError as error:
            self._refuse_reload(str(error))
            return
        children.warnings.pop("reload", None)
        if needing_restart:
            self._log.warning("restart_needed", settings=needing_restart)
            children.warnings["reload"] = (
                f"a reload cannot change {', '.join(needing_restart)}; restart"
            )
        self._state = "reloading"
        self._systemd.notify("RELOADING=1")
        for process in children.living("intake", "api"):
            process.send(Command.RELOAD, may_exit=False)
        api = children.api if (settings.api, settings.alerts) != (before.api, before.alerts) else []
        self._stop_groups([children.stages, *api], is_leaving=False)
        # On a stop, new stages are started only for a source, which needs them in order to drain.
        if self._signals.stop and not children.living("source"):
            return
        has_started = self._start_stages(settings)
        if not has_started:
            self._refuse_reload(
                f"the stages do not start with the new settings; {children.last_death}"
            )
            children.kill(children.stages)
            self._start_stages(before)
        for group in api:
            children.start(group)
            self._wait(
                lambda: children.is_up or self._signals.stop, time.monotonic() + HANG_TIMEOUT
            )
        if has_started:
            self._log.info("reloaded", **self._sizes())
        self._state = "ready"
        self._systemd.notify("READY=1")

    def _start_stages(self, settings: Settings) -> bool:
        """Starts the stages with these settings. Returns False if they keep dying at the start."""
        children = self._children
        stages = self._children.stages
        plan = make_plan(settings, this_host())
        children.node = dataclasses.replace(children.node, settings=settings, plan=plan)
        log = make_logger("supervisor", settings.log.level)
        self._log = log
        children.log = log
        self._node_log.log = log
        self._job.on_settings(settings)
        self._node_log.note_settings(children.node)
        limit = stages.starts + _MAX_STARTS_AFTER_RELOAD
        children.start(stages)
        self._wait(lambda: stages.is_up or self._signals.stop or stages.starts > limit, NEVER)
        return stages.starts <= limit

    def _refuse_reload(self, error: str) -> None:
        self._log.error("reload_refused", error=error)
        self._children.warnings["reload"] = (
            f"the last reload was refused, and the old settings are in use: {error}"
        )

    def _stop_groups(self, groups: list[RestartGroup], *, is_leaving: bool = True) -> None:
        """Stops processes in the order in which entries flow through them.

        The batcher ends when its window is empty, and the later stages then follow.
        """
        children = self._children
        children.stopping_groups.update(groups)
        deadline = time.monotonic() + children.node.settings.shutdown_timeout + _LAST_ACKS_SECONDS

        def finish(command: Command, *roles: str) -> None:
            processes = [process for group in groups for process in group.living(*roles)]
            for process in processes:
                process.send(command, may_exit=True)
            self._wait(lambda: not any(process.is_alive for process in processes), deadline)

        for process in children.living("delivery"):
            process.send(Command.DRAIN, may_exit=False)
        if sources := [process for group in groups for process in group.living("source")]:
            self._drain_source(sources[0], deadline)
            deadline += _LAST_ACKS_SECONDS
        finish(Command.STOP if is_leaving else Command.DRAIN, "source", "intake", "batcher")
        finish(Command.STOP, "shard", "delivery")
        finish(Command.STOP, "collector", "api", "metrics")
        for group in groups:
            for process in group.living():
                self._log.warning("child_killed", child=process.role, child_pid=process.pid)
            children.kill(group)

    def _drain_source(self, source: Process, deadline: float) -> None:
        """Waits until the source has finished its messages, while the stages keep running.

        The queue counts a failed delivery for each message that the source still holds when it
        exits.
        """
        children = self._children
        source.send(Command.DRAIN, may_exit=True)

        def cannot_finish() -> bool:
            return not children.stages.living() or bool({"redis", "store"} & {*children.outages()})

        self._wait(lambda: not source.is_alive or cannot_finish(), deadline)

    def _wait(self, is_done: Callable[[], bool], deadline: float) -> None:
        while not (is_done() or self._signals.is_forced) and time.monotonic() < deadline:
            self._poll()

    def _poll(self) -> None:
        children = self._children
        if children.node.plan.partition_count > 1:
            time.sleep(_GATHER_SECONDS)
        processes = {process.fileno(): process for process in children.living()}
        poller = select.poll()
        for fd in (*processes, self._signals.fileno(), self._status.fileno()):
            poller.register(fd, select.POLLIN)
        restarts = [
            group.start_at for group in children.groups if group not in children.stopping_groups
        ]
        wait = min([self._tick_at, *restarts]) - time.monotonic()
        for fd, _ in poller.poll(max(0, wait) * 1000):
            if fd in processes:
                children.read_heartbeats(processes[fd])
            elif fd == self._status.fileno():
                self._status.answer(self._report)
            else:
                self._signals.clear_wakeups()
        now = time.monotonic()
        children.supervise(now)
        if children.stages.is_up and children.stages not in children.stopping_groups:
            self._node_log.note_outages(children.outages(), now)
        if now >= self._tick_at:
            self._tick_at = now + HEARTBEAT_INTERVAL
            self._tick(now)

    def _tick(self, now: float) -> None:
        children = self._children
        in_outage = "redis" in children.outages()
        if self._redis and (cause := self._redis.supervise(now, in_outage=in_outage)):
            children.counters.add([(("restarts", "redis"), 1)])
            self._log.error("child_died", child="redis", cause=cause)
        if not children.node.state.is_intact() or (self._redis and self._redis.has_lost_files()):
            self._has_lost_state = True
        children.counters.sample(now)
        report = self._report()
        self._node_log.note_report(report, now)
        flush_logs()
        self._job.on_report(report)
        if children.has_booted:
            children.pause_or_resume_source(report)
        if children.is_making_progress(now) or children.stages in children.stopping_groups:
            self._systemd.feed_watchdog(now)

    def _report(self) -> NodeReport:
        report = self._children.report(self._state)
        if self._redis and self._redis.pid:
            report.processes.append(ProcessReport("redis", 0, self._redis.pid, self._redis.cpu))
        return report

    def _is_drained(self) -> bool:
        plan = self._children.node.plan
        depth = sum_depths(self._children.depths, plan.served)
        sources = [
            process.heartbeat and process.heartbeat.source
            for process in self._children.living("source")
        ]
        has_more = depth.backlog or depth.pending or not all(s and s.is_empty for s in sources)
        if not depth.at or has_more or not self._children.is_up:
            self._empty_since = NEVER
            return False
        # The disk buffers must be seen empty after the broker was seen empty. Otherwise events
        # could still be on their way into a buffer. Where entries pass from one queue or stream to
        # another, all must be seen empty twice.
        has_several = sources or plan.partition_count > 1
        self._empty_since = min(self._empty_since, time.monotonic() if has_several else depth.at)
        return depth.at >= self._empty_since and all(
            process.heartbeat
            and process.heartbeat.at > self._empty_since
            and not any(sink.may_hold_events for sink in process.heartbeat.sinks.values())
            for process in self._children.living("delivery")
        )

    def _sizes(self) -> dict[str, int]:
        plan = self._children.node.plan
        sizes = {"shards": plan.shards, "delivery": plan.delivery, "window": plan.window}
        return sizes | {"partitions": plan.partition_count}
