"""Stand-ins for the store, the sinks and a source's queue, which note what they are given."""

from collections import Counter, deque
from math import inf
from typing import NamedTuple

from pipeline.errors import EntryError, OutageError
from pipeline.flow.relay import Held
from pipeline.flow.work import Outcome, Result
from pipeline.sinks.interface import TIMED_OUT
from pipeline.sources.interface import Arrivals, QueueDepth
from pipeline.store.interface import Shrinking

# A store refuses the entry whose data has the first word, and a sink the events with the second.
UNSAVABLE = "unsavable"
UNSENDABLE = "unsendable"


class Service:
    """It behaves in `mode` for a while after `misbehave`, and otherwise works."""

    def __init__(self, scheduler):
        self._scheduler = scheduler
        self._mode = "works"
        self._mode_until = 0

    def misbehave(self, mode, seconds):
        self._mode = mode
        self._mode_until = self._scheduler.now + seconds

    @property
    def mode(self):
        return self._mode if self._scheduler.now < self._mode_until else "works"


class Store(Service):
    """One table that all nodes share. A store that lies commits, and then reports a failure.

    ClickHouse has no transactions, so there a save that fails may leave any of its rows.
    """

    MODES = ("slow", "down", "lies", "refuses all")

    def __init__(self, scheduler, url):
        super().__init__(scheduler)
        self.has_one_writer = url.startswith("sqlite")
        self._is_atomic = not url.startswith("clickhouse")
        self.rows = {}
        self.saved_at = {}

    def for_process(self, process):
        return _StoreConnection(self, process)

    def save(self, entries, commit):
        mode = self.mode
        if mode == "down":
            raise OutageError("connection refused")
        if mode == "refuses all" or any(UNSAVABLE.encode() in entry.event for entry in entries):
            raise EntryError("a constraint fails")
        if mode == "lies" and not self._is_atomic:
            entries = [entry for entry in entries if self._scheduler.random.random() < 0.5]
        for entry in entries if commit else ():
            self.rows.setdefault(entry.attempt_id, entry)
            self.saved_at.setdefault(entry.attempt_id, self._scheduler.now)
        if mode == "lies":
            raise OutageError("connection lost at the commit")


class _StoreConnection:
    warnings = ()

    def __init__(self, store, process):
        self._store = store
        self._process = process
        self.has_one_writer = store.has_one_writer

    def open_writer(self):
        return self

    def save(self, entries, commit=True):
        scheduler = self._process.scheduler
        self._process.step("before save")
        scheduler.sleep(scheduler.random.uniform(0, 3 if self._store.mode == "slow" else 0.01))
        scheduler.note(self._process.name, "saves", len(entries), self._store.mode)
        self._store.save(entries, commit)
        self._process.step("after save")

    def check(self):
        if self._store.mode == "down":
            raise OutageError("connection refused")

    def shrink(self):
        return Shrinking(has_more=False)

    def close(self):
        pass


class Received(NamedTuple):
    at: float
    node: str
    event_id: str
    body: bytes


class Sink(Service):
    """A sink that lies takes the events, and then replies with a failure."""

    MODES = ("slow", "hangs", "down", "refuses", "throttles", "lies", "flaky")

    def __init__(self, scheduler, name, latency):
        super().__init__(scheduler)
        self.name = name
        self.latency = latency
        self.taken = []
        self.accepted_at = {}
        # By attempt, this counts the sends that did not end in a yes.
        self.failed_sends = Counter()

    def handle(self, node, batch):
        """Returns the result, and the time until its reply is back."""
        random = self._scheduler.random
        mode = self.mode
        delay = {"slow": random.uniform(0.2, 1.5), "hangs": inf}.get(mode, self.latency)
        if mode == "down" or (mode == "flaky" and random.random() < 0.4):
            return Result(Outcome.FAILED, "HTTP 500"), delay
        if mode == "throttles":
            return Result(Outcome.THROTTLED, "HTTP 429", random.choice([0, 1]), True), delay
        if mode == "refuses" or any(UNSENDABLE.encode() in event.body for event in batch):
            return Result(Outcome.REFUSED, "HTTP 422"), delay
        self.taken += [Received(self._scheduler.now, node, e.id, e.body) for e in batch]
        if mode == "lies":
            return Result(Outcome.FAILED, "HTTP 502"), delay
        return Result(Outcome.ACCEPTED, "HTTP 200"), delay


class Transport:
    def __init__(self, sink, process, timeout):
        self._sink = sink
        self._process = process
        self._scheduler = process.scheduler
        self._timeout = timeout
        self._ended = []

    def start(self, batches, now):
        self._process.step("before request")
        for batch in batches:
            on_the_way = self._sink.latency * self._scheduler.random.random()
            self._scheduler.after(on_the_way, lambda batch=batch: self._arrive(batch))
        self._process.step("after request")

    def collect(self, now):
        ended = self._ended
        self._ended = []
        return ended

    def wake_at(self):
        return inf

    def close_idle(self):
        pass

    def _arrive(self, batch):
        sink = self._sink
        result, delay = sink.handle(self._process.node.name, batch)
        if delay > self._timeout:
            result = TIMED_OUT
        for event in batch:
            if result.outcome is Outcome.ACCEPTED:
                sink.accepted_at.setdefault(event.id, self._scheduler.now)
            else:
                sink.failed_sends[event.ref.ids().get("attempt_id")] += 1
        ids = [f"{event.ref.ids().get('attempt_id')}_{event.ref.kind}" for event in batch]
        self._scheduler.note(self._process.name, "sends", sink.name, *ids, result.reply)
        self._scheduler.after(min(delay, self._timeout), lambda: self._end(batch, result))

    def _end(self, batch, result):
        self._ended.append((batch, result))
        self._process.main_thread.wake()


class Queue:
    """A queue as RabbitMQ keeps one. What a consumer holds goes back to the front if it is lost."""

    def __init__(self, scheduler, has_dead_letters, max_hold_seconds):
        self._scheduler = scheduler
        self.has_dead_letters = has_dead_letters
        self.max_hold_seconds = max_hold_seconds
        self.bodies = []
        self.ready = deque()
        self.consumers = []
        self.acked_at = {}
        self.rejected = []
        # It has redelivered messages in another order than it first delivered them.
        self.has_reordered = False

    @property
    def is_empty(self):
        return not (self.ready or any(consumer.held for consumer in self.consumers))

    def new_consumer(self, process):
        return Consumer(self, process)

    def add(self, bodies):
        self.ready += range(len(self.bodies), len(self.bodies) + len(bodies))
        self.bodies += bodies
        self._wake_consumers()

    def requeue(self, numbers):
        self.ready = deque(sorted([*numbers, *self.ready]))
        self._wake_consumers()

    def _wake_consumers(self):
        for consumer in self.consumers:
            consumer.process.main_thread.wake()


class Consumer:
    outage = None
    depth = None
    why_cannot_reject = ""

    def __init__(self, queue, process):
        self._queue = queue
        self.process = process
        self.can_reject = queue.has_dead_letters
        self.max_hold_seconds = queue.max_hold_seconds
        self.held = set()
        self._was_cut_off = False
        self._rejected = []
        queue.consumers.append(self)

    def step(self, now, room, taking):
        queue = self._queue
        count = min(room.count, len(queue.ready)) if taking and room.bytes > 0 else 0
        numbers = [queue.ready.popleft() for _ in range(count)]
        self.held.update(numbers)
        self.depth = QueueDepth(len(queue.ready), at=now)
        arrivals = Arrivals([Held(n, queue.bodies[n]) for n in numbers], self._was_cut_off)
        self._was_cut_off = False
        return arrivals

    def ack(self, messages, now):
        self.process.step("before ack")
        for message in self._release(messages, "acks"):
            self._queue.acked_at[message.tag] = self.process.scheduler.now

    def reject(self, messages, now):
        assert self._queue.has_dead_letters, "a message was rejected, and so destroyed"
        self._rejected += messages
        self._queue.rejected += [message.body for message in self._release(messages, "rejects")]

    def take_rejected(self):
        rejected = self._rejected
        self._rejected = []
        return rejected

    def cut_off(self):
        self._was_cut_off = True
        self._queue.requeue(self.held)
        self.held.clear()

    def close(self):
        if self in self._queue.consumers:
            self._queue.consumers.remove(self)
            self.cut_off()

    def is_quiet(self):
        return True

    def wake_at(self):
        return inf

    def _release(self, messages, verb):
        """What is said on a connection that has been cut never arrives."""
        if self._was_cut_off:
            return []
        self.process.scheduler.note(self.process.name, verb, *(message.tag for message in messages))
        for message in messages:
            assert message.tag in self.held, "a message was acked twice"
            self.held.remove(message.tag)
        return messages
