"""A node, whose supervisor starts, restarts, reloads and stops its stages as the real one does."""

from collections import defaultdict, deque
from functools import partial
from math import inf

from pipeline.broker.layout.change import change_partitions
from pipeline.errors import FencedError, LostWritesError, OutageError, SettingsError
from pipeline.flow.pace.rule import Pace
from pipeline.flow.quarantine import CrashHistory
from pipeline.flow.work import DeliveryTag
from pipeline.settings.sizing import Host, make_plan
from pipeline.stages.core import Command
from procs.runtime.node import make_window_flags, make_write_counts
from procs.supervisor.process import HANG_TIMEOUT
from tests.simulation.redis_host import EPOCH, SimulatedBroker
from tests.simulation.scheduler import HostClock, Process
from tests.simulation.stage import Stage

_LAST_ACKS = 2.0


class Group:
    """Stages that restart together. It also checks their window from outside."""

    def __init__(self, node, is_source):
        self._node = node
        self._is_source = is_source
        self.history = CrashHistory()
        self.stages = []
        self.start_at = inf
        self.is_retiring = False
        self._started_at = 0
        self._deaths = []

    def start(self):
        plan = self._node.plan
        roles = {"source": [0]} if self._is_source else plan.stage_indexes
        members = [(role, index) for role, indexes in roles.items() for index in indexes]
        self.write_counts = {} if self._is_source else make_write_counts(plan)
        self.window_flags = make_window_flags(plan)
        self.pacers = {
            name: Pace.of(sink.concurrency, sink.settings.rate_limit, len(sink.processes))
            for name, sink in plan.sinks.items()
        }
        self.in_windows = defaultdict(set)
        self._sizes = defaultdict(dict)
        self.start_at = inf
        self.is_retiring = False
        self._started_at = self._node.scheduler.now
        self.stages = [Stage(self._node, self, role, index) for role, index in members]

    def living(self, *roles):
        return [s for s in self.stages if s.is_alive and (not roles or s.role in roles)]

    def find(self, role, index):
        return next(stage for stage in self.stages if (stage.role, stage.index) == (role, index))

    def kill(self):
        for stage in self.stages:
            if stage.is_alive and stage.role == "delivery":
                self._node.world.has_killed_delivery = True
            stage.kill()
        self.stages = []
        self._deaths = []

    def note_exit(self, stage, error):
        """`error` is None after a clean finish."""
        if error and stage.role == "delivery":
            self._node.world.has_killed_delivery = True
        stage.kill()
        if error and stage in self.stages:
            self._deaths.append(error)
            self._node.wake()

    def note_heartbeat(self, stage):
        self._node.world.counters.update(dict(stage.heartbeat.counts))
        if stage.heartbeat.suspects is not None:
            self.history.suspect(stage.heartbeat.suspects, stage.index)
            self._let_one_batcher_try_suspects()

    def _let_one_batcher_try_suspects(self):
        stuck = [s.index for s in self.living("batcher") if s.heartbeat and s.heartbeat.outages]
        if (index := self.history.next_to_try(stuck)) is not None:
            self.find("batcher", index).command(Command.TRY_SUSPECTS)

    def note_handed_on(self, frame):
        in_window = self.in_windows[frame.partition]
        all_sizes = self._sizes[frame.partition]
        sizes = {DeliveryTag(entry.message_id): entry.size for entry in frame.entries}
        sizes |= {retry.tag: len(retry.body) for retry in frame.retries}
        assert not in_window & sizes.keys(), "an entry is in the window twice"
        in_window |= sizes.keys()
        all_sizes |= sizes
        plan = self._node.plan
        assert len(in_window) <= plan.window, "the window holds too many entries"
        # One read may pass the limit in bytes by four entries.
        allowed_bytes = plan.entry_bytes + 4 * max(all_sizes.values(), default=0)
        assert sum(map(all_sizes.get, in_window)) <= allowed_bytes, "the window is too large"

    def supervise(self, stalled_until):
        now = self._node.scheduler.now
        if now >= self.start_at and not self.is_retiring:
            self.start()
        if any(now - max(s.heard_at, stalled_until) > HANG_TIMEOUT for s in self.living()):
            self._deaths.append(TimeoutError())
        if not self._deaths:
            self._let_one_batcher_try_suspects()
            return
        error = self._deaths[0]
        in_outage = bool(self._node.outages())
        self.kill()
        if isinstance(error, SettingsError):
            self._node.exit()
        elif isinstance(error, LostWritesError):
            self.history.forget_suspects()
            self.start_at = now
        else:
            self.start_at = now + self.history.crashed(now - self._started_at, in_outage=in_outage)


class Node:
    def __init__(self, world, number, folder):
        name = f"n{number}"
        self._draw_settings = partial(world.scenario.settings, number)
        self.world = world
        self.scheduler = world.scheduler
        self.name = name
        self.buffers = folder / name
        self.buffers.mkdir()
        self.clock = HostClock(self.scheduler, EPOCH + self.scheduler.random.uniform(-600, 600))
        self.supervisor = None
        self.groups = []
        self._apply(self._draw_settings(world.partition_count))

    @property
    def is_running(self):
        return self.supervisor is not None and self.supervisor.is_alive

    @property
    def is_ready(self):
        is_changing = self.is_running and (self._jobs or any(g.is_retiring for g in self.groups))
        are_up = self.groups and all(group.living() for group in self.groups)
        return self.is_running and not is_changing and are_up

    def living(self, *roles):
        return [stage for group in self.groups for stage in group.living(*roles)]

    def outages(self):
        return {
            name for stage in self.living() if stage.heartbeat for name in stage.heartbeat.outages
        }

    def start(self):
        if not self.is_running:
            self.scheduler.note(self.name, "starts")
            if self.settings.broker.partitions != self.world.partition_count:
                self._apply(self._draw_settings(self.world.partition_count))
            self.groups = []
            self._jobs = deque()
            self.supervisor = Process(self.scheduler, self.name)
            self._thread = self.supervisor.spawn(self._supervise)

    def kill(self):
        if self.is_running:
            self.scheduler.note(self.name, "is killed")
            self.supervisor.kill()
            for group in self.groups:
                group.kill()

    def stall(self, seconds):
        if self.is_running:
            for process in (self.supervisor, *self.living()):
                process.stall(seconds)

    def exit(self):
        """The supervisor calls this to end with an error. systemd then starts it again."""
        self.scheduler.after(0, self.kill)
        self.scheduler.after(1, self.start)
        self.scheduler.sleep(inf)

    def reload(self):
        settings = self._draw_settings(self.settings.broker.partitions)
        self._jobs.append(partial(self._reload, settings))

    def stop(self, then=lambda: None):
        self._jobs.append(partial(self._stop, then))

    def wake(self):
        self._thread.wake()

    def _apply(self, settings):
        self.settings = settings
        self.plan = make_plan(settings, Host(cores=8, open_files=65536))

    def _set_partitions(self):
        broker = SimulatedBroker(self.world.redis, self.supervisor, self.settings, self.name)
        token = f"{self.scheduler.random.getrandbits(32):x}"
        try:
            for _ in change_partitions(broker, token):
                pass
        except (OutageError, FencedError, SettingsError) as error:
            self.scheduler.note(self.name, "exits", error)
            self.exit()

    def _supervise(self):
        if self.world.scenario.has_partitions:
            self._set_partitions()
        self.groups = [Group(self, is_source=False)]
        if self.settings.source.url:
            self.groups.append(Group(self, is_source=True))
        for group in self.groups:
            group.start()
        while True:
            self._poll(0.25)
            if self._jobs:
                self._jobs.popleft()()

    def _poll(self, seconds):
        self._thread.idle(seconds)
        self.scheduler.sleep(0.02 * self.scheduler.random.random())
        for group in self.groups:
            group.supervise(self.supervisor.stalled_until)
        heartbeats = [stage.heartbeat for stage in self.living() if stage.heartbeat]
        is_held_up = bool(self.outages() & {"redis", "store"})
        if is_held_up or any(heartbeat.is_saving for heartbeat in heartbeats):
            for source in self.living("source"):
                source.command(Command.PAUSE if is_held_up else Command.RESUME)

    def _reload(self, settings):
        self.scheduler.note(self.name, "reloads")
        self._wind_down(self.groups[:1], Command.DRAIN)
        self._apply(settings)
        self.groups[0].start()

    def _stop(self, then):
        self.scheduler.note(self.name, "stops")
        self._wind_down(self.groups, Command.STOP)
        self.scheduler.after(0, lambda: (self.supervisor.kill(), then()))
        self.scheduler.sleep(inf)

    def _wind_down(self, groups, batchers_command):
        deadline = self.scheduler.now + self.settings.shutdown_timeout + _LAST_ACKS
        for group in groups:
            group.is_retiring = True

        def finish(command, *roles):
            stages = [stage for group in groups for stage in group.living(*roles)]
            for stage in stages:
                stage.command(command)
            while self.scheduler.now < deadline and any(stage.is_alive for stage in stages):
                self._poll(0.02)

        for stage in self.living("delivery"):
            stage.command(Command.DRAIN)
        if len(groups) > 1:
            finish(Command.DRAIN, "source")
            deadline += _LAST_ACKS
        finish(batchers_command, "source", "batcher")
        finish(Command.STOP, "shard", "delivery")
        finish(Command.STOP, "collector")
        for group in groups:
            self.world.unclean_stops += len(group.living())
            group.kill()
