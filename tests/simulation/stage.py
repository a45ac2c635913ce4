"""One stage's process: its real core in its real loop, with simulated connections."""

from collections import deque
from functools import partial
from math import inf
from random import Random

import msgspec

from pipeline.broker.caller import Caller
from pipeline.broker.replication import Replication
from pipeline.entry.partition import MAIN
from pipeline.errors import FencedError, LostWritesError, SettingsError
from pipeline.flow.quarantine import Quarantine, checkpoint_wait
from pipeline.stages.batcher.core import Batcher
from pipeline.stages.batcher.membership import Identity
from pipeline.stages.collector.core import Collector
from pipeline.stages.delivery.core import Delivery
from pipeline.stages.frames import ToBatcher, ToShard
from pipeline.stages.shared_shard import make_shard
from pipeline.stages.source.core import Source
from pipeline.store.jobs import StoreWorker
from procs.runtime.child import HEARTBEAT_INTERVAL
from procs.runtime.node import process_name, sharers_of
from procs.runtime.wiring import ROLES
from procs.stages.batcher import BatcherLoop
from procs.stages.collector import CollectorLoop
from procs.stages.delivery import DeliveryLoop, open_buffers
from procs.stages.loop import Redis
from procs.stages.shard import ShardLoop
from procs.stages.source import SourceLoop
from tests.simulation.redis_host import SimulatedBroker
from tests.simulation.scheduler import Process
from tests.simulation.services import Transport

# A step takes this long, so that a core which always asks for another still lets time go on.
_STEP_SECONDS = 0.00005


class Stage(Process):
    def __init__(self, node, group, role, index):
        super().__init__(node.scheduler, f"{node.name}/{role}{index}")
        self.node = node
        self.role = role
        self.index = index
        self.heartbeat = None
        self.heard_at = self.scheduler.now
        self.consumer = None
        self.group = group
        self._frames = deque()
        self._commands = deque()
        self._arrives_at = {}
        self._heartbeat_at = inf
        self._settings = node.settings
        self._write_counts = group.write_counts
        self.partition = node.plan.partition_at(index) if role in ("batcher", "collector") else MAIN
        self._loop = self._make_loop()
        self.main_thread = self.spawn(self._run)

    def command(self, command):
        self._commands.append(command)
        self.main_thread.wake()

    def kill(self):
        super().kill()
        if self.consumer:
            self.consumer.close()

    # The next four methods are the loop's `Link`.

    def monotonic(self):
        return self.node.clock.monotonic()

    def receive(self):
        count = min(len(self._frames), self.scheduler.random.choice([1, 64]))
        frames = [self._frames.popleft() for _ in range(count)]
        for frame in frames:
            if isinstance(frame, ToBatcher):
                self.group.in_windows[self.partition].difference_update(frame.tags)
        return frames

    def send(self, send):
        self.step("send")
        frame = send.frame
        if isinstance(frame, ToShard):
            self.group.note_handed_on(frame)
        receiver = self.group.find(ROLES[type(frame)], send.index)
        copy = msgspec.msgpack.decode(msgspec.msgpack.encode(frame), type=type(frame))
        # Frames between two processes keep their order, and those of different senders do not.
        delay = self.node.world.frame_latency * self.scheduler.random.random()
        at = max(self._arrives_at.get(receiver, 0), self.scheduler.now + delay) + 1e-7
        self._arrives_at[receiver] = at
        self.scheduler.after(at - self.scheduler.now, partial(receiver.deliver, copy))

    def report(self):
        status = self._loop.core.status
        for line in status.log_lines:
            self.scheduler.note(self.name, "logs", line.event, line.fields)
        status.log_lines.clear()
        if status.is_urgent:
            self._send_heartbeat()

    def deliver(self, frame):
        self._frames.append(frame)
        self.main_thread.wake()

    def _run(self):
        try:
            self._send_heartbeat()
            while (wake_at := self._loop.step(self.monotonic())) is not None:
                if wake_at > self.monotonic() and not (self._frames or self._commands):
                    self.main_thread.idle(min(wake_at, self._heartbeat_at) - self.monotonic())
                self.scheduler.sleep(_STEP_SECONDS)
                if self._commands:
                    self._loop.core.receive(self._commands.popleft(), self.monotonic())
                if self.monotonic() >= self._heartbeat_at:
                    self._send_heartbeat()
            self.report()
            self._send_heartbeat()
            error = None
        except (FencedError, LostWritesError, SettingsError) as expected:
            error = expected
        self.scheduler.note(self.name, "exits", error or "")
        self.scheduler.after(0, partial(self.group.note_exit, self, error))

    def _send_heartbeat(self):
        core = self._loop.core
        self.heartbeat = core.status.to_heartbeat(self.monotonic())
        core.describe(self.heartbeat)
        core.status.counts.clear()
        self.heard_at = self.scheduler.now
        self._heartbeat_at = self.monotonic() + HEARTBEAT_INTERVAL
        self.group.note_heartbeat(self)

    def _connect(self, partition):
        node = self.node
        caller = Caller(process_name(self.role, self.index), self._write_counts.get(partition))
        broker = SimulatedBroker(node.world.redis, self, self._settings, node.name)
        return Replication(broker.at(partition, caller), is_allowed=True)

    def _make_loop(self):
        node = self.node
        world = node.world
        settings = node.settings
        plan = node.plan
        suspicions = self.group.history.suspicions()
        random = Random(self.scheduler.random.random())
        redis = Redis(self._connect, _Background(self), self.partition)
        match self.role:
            case "batcher":
                quarantine = Quarantine.after(suspicions, self.monotonic())
                identity = Identity(1, "store")
                sharers = sharers_of(plan, self.group.window_flags, self.partition)
                core = Batcher(
                    settings, plan, identity, quarantine, random, self.partition, sharers
                )
                new_worker = partial(StoreWorker, world.store.for_process(self), node.clock)
                return BatcherLoop(core, self, redis, new_worker)
            case "shard":
                core = make_shard(settings, plan, self.index)
                return ShardLoop(core, self, redis, settings.mode.open_judge)
            case "collector":
                core = Collector(settings, plan, self.partition, random)
                return CollectorLoop(core, self, redis, node.buffers)
            case "source":
                self.consumer = world.queue.new_consumer(self)
                return SourceLoop(Source(settings, plan), self, redis, self.consumer)
        wait = checkpoint_wait(suspicions)
        pacers = self.group.pacers
        core = Delivery(
            settings, plan, self.index, pacers=pacers, checkpoint_wait=wait, random=random
        )
        sinks = plan.sinks_of(self.index)
        transports = {
            name: Transport(world.sinks[name], self, sink.settings.timeout)
            for name, sink in sinks.items()
        }
        buffers = open_buffers(sinks.values(), node.buffers, node.clock)
        return DeliveryLoop(core, self, transports, buffers)


class _Background:
    def __init__(self, stage):
        self._stage = stage
        self._threads = {}
        self._messages = []

    def start(self, name, work):
        if name not in self._threads:
            queue = deque()
            self._threads[name] = (queue, self._stage.spawn(partial(self._run, name)))
        queue, thread = self._threads[name]
        queue.append(work)
        thread.wake()

    def collect(self):
        messages = self._messages
        self._messages = []
        return messages

    def run(self, name, work):
        work()

    def _run(self, name):
        queue, thread = self._threads[name]
        while True:
            while queue:
                for message in queue.popleft()():
                    self._messages.append(message)
                    self._stage.main_thread.wake()
            thread.idle(inf)
