"""A buffered driver on a real file, with a transport that the test answers for."""

from pipeline.flow import NEVER
from pipeline.flow.batching import Triggers
from pipeline.flow.outbox import Limits, Outbox
from pipeline.flow.pace.rule import Pace
from pipeline.flow.work import Outcome, Result, SinkEvents
from pipeline.sinks.buffer.disk import export
from pipeline.sinks.buffer.driver import BufferedDriver
from pipeline.sinks.driver import Driver
from pipeline.sinks.interface import SinkSettings
from tests.support.sending import batch_of

ACCEPTED = Result(Outcome.ACCEPTED)
FAILED = Result(Outcome.FAILED, "HTTP 503")


class Rig:
    def __init__(self, path, policy, **settings):
        self.path = path
        self.now = 0
        self.open = []
        self._ended = []
        limits = Limits(requests=100, share=100, share_bytes=10**9, probe_interval=2)
        outbox = Outbox(Triggers(1, 10**9, 0, 0), limits, "defer", Pace.of(100))
        inner = Driver(outbox, self, lambda *_: None)
        self.driver = BufferedDriver(inner, SinkSettings("s", **settings), 1, limits, path, policy)

    def start(self, batches, now):
        self.open += batches

    def collect(self, now):
        ended = self._ended
        self._ended = []
        return ended

    def wake_at(self):
        return NEVER

    def close_idle(self):
        pass

    def offer(self, *bodies, alerts_of=None):
        """Returns each event's outcome, as the collector would hear it."""
        events = batch_of(*bodies)
        for event in events:
            event.size = len(event.body)
            if alerts_of:
                event.ref.kind = 2
                event.ref.subject = f"acme\t{alerts_of}\tatt"
        self.driver.offer(SinkEvents(events), self.now)
        return [result.outcome for result, group in self.pump() for _ in group]

    def answer(self, result, **options):
        self._ended = [(batch, result) for batch in self.open]
        self.open = []
        self.pump(**options)

    def pump(self, seconds=0, **options):
        self.now += seconds
        return self.driver.pump(self.now, **options)

    def send_all(self):
        """Returns the bodies that the sink takes until the buffer is empty."""
        bodies = []
        for _ in range(1000):
            self.pump(1)
            bodies += [event.body for batch in self.open for event in batch]
            self.answer(ACCEPTED)
            if self.driver.file.is_counted and not self.driver.file.stored:
                return bodies
        raise AssertionError("it never emptied")

    def sending(self):
        self.pump(1)
        return [event.body for batch in self.open for event in batch]

    def news(self):
        return [event for event, _ in self.driver.file.news]

    def rows(self):
        return list(export(self.path))
