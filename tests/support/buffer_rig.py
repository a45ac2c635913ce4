"""A buffered sender on a real file, with a sink that the test answers for."""

import time

from pipeline.flow.batching import Triggers
from pipeline.flow.outbox import Limits, Outbox
from pipeline.flow.pace.rule import Pace
from pipeline.flow.work import Outcome, Result, SinkEvents
from pipeline.sinks.buffer.disk import export
from pipeline.sinks.buffer.file import BufferFile
from pipeline.sinks.buffer.requests import Maintain
from pipeline.sinks.interface import SinkSettings
from pipeline.stages.delivery.buffered import BufferedSender
from pipeline.stages.delivery.sender import StartSends
from pipeline.stages.status import Status
from tests.support.sending import batch_of

ACCEPTED = Result(Outcome.ACCEPTED)
FAILED = Result(Outcome.FAILED, "HTTP 503")


class Rig:
    def __init__(self, path, policy, **settings):
        self.path = path
        self.now = 0
        self.open = []
        self.has_spent = False
        self.status = Status()
        self._actions = []
        sink = SinkSettings("s", **settings)
        limits = Limits(requests=100, share=100, share_bytes=10**9, probe_interval=2)
        outbox = Outbox(Triggers(1, 10**9, 0, 0), limits, "defer", Pace.of(100))
        self.sender = BufferedSender(
            sink,
            100 if sink.digest_after else 1,
            limits,
            policy,
            outbox,
            self.status,
            self._actions,
        )
        self._file = BufferFile(path, time, is_ordered=sink.ordered)
        self._perform(Maintain("s"))

    @property
    def state(self):
        return self.sender.describe(self.now)

    @property
    def outage(self):
        return self.status.outages.get("buffer s")

    def offer(self, *bodies, alerts_of=None):
        """Returns each event's outcome, as the collector would hear it."""
        events = batch_of(*bodies)
        for event in events:
            event.size = len(event.body)
            if alerts_of:
                event.ref.kind = 2
                event.id = f"{event.body.decode()}_2"
                event.ref.subject = f"acme\t{alerts_of}\tatt"
        self.sender.offer(SinkEvents(events), self.now)
        return [result.outcome for result, group in self.pump() for _ in group]

    def answer(self, result, **options):
        self.sender.note_ended([(batch, result) for batch in self.open], self.now)
        self.open = []
        self.pump(**options)

    def pump(self, seconds=0, stopping=False):
        """Steps the sender often enough for it to make each kind of request once."""
        self.now += seconds
        outcomes = []
        for _ in range(5):
            outcomes += self.sender.step(self.now, is_stopping=stopping)
            self._perform_all()
        return outcomes

    def close(self):
        while not self.sender.close():
            self._perform_all()
            self.pump(stopping=True)

    def send_all(self):
        """Returns the bodies that the sink takes until the buffer is empty."""
        bodies = []
        for _ in range(1000):
            self.pump(1)
            bodies += [event.body for batch in self.open for event in batch]
            self.answer(ACCEPTED)
            if not (self.state.buffer_uncounted or self.state.buffered or self.open):
                return bodies
        raise AssertionError("it never emptied")

    def sending(self):
        self.pump(1)
        return [event.body for batch in self.open for event in batch]

    def news(self):
        return [line.event for line in self.status.log_lines if line.event.startswith("buffer")]

    def rows(self):
        return list(export(self.path))

    def _perform_all(self):
        while self._actions:
            self._perform(self._actions.pop(0))

    def _perform(self, action):
        if isinstance(action, StartSends):
            self.open += action.batches
        else:
            reply = self._file.run(action)
            self.has_spent |= reply.has_spent
            self.sender.note_reply(reply, self.now)
