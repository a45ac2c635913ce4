"""A buffered sender on a real file, with a transport that the test answers for."""

import contextlib
import sqlite3
import time

import pytest

from pipeline.flow import NEVER
from pipeline.flow.batching import Triggers
from pipeline.flow.outbox import Limits, Outbox
from pipeline.flow.retry import RetryPolicy
from pipeline.flow.work import Outcome, Result, SinkEvents
from pipeline.sinks.buffer.disk import READY, SPENT, DiskBuffer
from pipeline.sinks.buffer.sender import BufferedSender
from pipeline.sinks.interface import SinkSettings
from pipeline.sinks.sender import Sender
from tests.support.sending import batch_of

ACCEPTED, FAILED = Result(Outcome.ACCEPTED), Result(Outcome.FAILED, "HTTP 503")


class Rig:
    def __init__(self, path, policy, **settings):
        self.path, self.now, self.open, self._ended = path, 0, [], []
        limits = Limits(requests=100, share=100, share_bytes=10**9, probe_interval=2)
        inner = Sender(Outbox(Triggers(1, 10**9, 0, 0), limits, "defer"), self, lambda *_: None)
        self.sender = BufferedSender(inner, SinkSettings("s", **settings), 1, limits, path, policy)

    def start(self, batches, now):
        self.open += batches

    def collect(self, now):
        ended, self._ended = self._ended, []
        return ended

    def wake_at(self):
        return NEVER

    def offer(self, *bodies):
        """Returns each event's outcome, as the collector would hear it."""
        events = batch_of(*bodies)
        for event in events:
            event.size = len(event.body)
        self.sender.offer(SinkEvents(events), self.now)
        return [result.outcome for result, group in self.pump() for _ in group]

    def answer(self, result, **options):
        self._ended, self.open = [(batch, result) for batch in self.open], []
        self.pump(**options)

    def pump(self, seconds=0, **options):
        self.now += seconds
        return self.sender.pump(self.now, **options)

    def rows(self):
        with contextlib.closing(DiskBuffer(self.path, create=False)) as disk:
            return list(disk.export())


@pytest.fixture
def new_rig(tmp_path):
    def make(tries=9, backoff=0, **settings):
        return Rig(tmp_path / "s.sqlite", RetryPolicy(tries, backoff, backoff), **settings)

    return make


@pytest.mark.parametrize(("reliable", "on_disk"), [(True, 150), (False, 50)])
def test_what_is_on_disk_at_the_ack(new_rig, reliable, on_disk):
    rig = new_rig(buffer_reliable=reliable)
    assert rig.offer(*[b"x"] * 150) == [Outcome.ACCEPTED] * 150
    assert len(rig.rows()) == on_disk


def test_it_takes_what_fits_and_one_event_that_is_too_large_only_when_empty(new_rig):
    rig, large = new_rig(buffer_bytes=100_000), b"x" * 200_000
    assert rig.offer(large, b"small") == [Outcome.ACCEPTED, Outcome.DEFERRED]
    assert rig.offer(b"small") == [Outcome.DEFERRED] and rig.sender.is_full


def test_a_failed_send_waits_out_its_backoff(new_rig):
    rig = new_rig(backoff=600)
    rig.offer(b"x")
    rig.answer(FAILED)
    for _ in range(3):
        rig.pump(1)
    (row,) = rig.rows()
    assert not rig.open and (row.tries, row.reply) == (1, "HTTP 503")
    assert 400 < row.due - time.time() <= 600


def test_an_event_is_sent_until_it_is_out_of_tries(new_rig):
    rig = new_rig(tries=3)
    rig.offer(b"x")
    for _ in range(3):
        assert len(rig.open) == 1 and not rig.sender.has_spent
        rig.answer(FAILED)
        rig.pump(1)
        rig.pump(1)
    assert [(row.due, row.tries) for row in rig.rows()] == [(SPENT, 3)]
    assert rig.sender.has_spent and not rig.open and rig.sender.stored == 0


def test_a_stop_records_what_was_sent_and_spends_no_try_on_the_rest(new_rig):
    rig = new_rig()
    rig.offer(b"sent", b"unsent")
    rig.answer(FAILED)
    rig.pump(1)
    rig.pump(1)
    rig.open.pop()
    rig.answer(ACCEPTED)
    rig.sender.outbox.defer_sending()
    rig.pump(stopping=True)
    assert [(r.body, r.due, r.tries, r.reply) for r in rig.rows()] == [
        (b"unsent", READY, 1, "HTTP 503")
    ]


def test_what_was_sent_from_a_damaged_file_deletes_nothing_in_the_new_one(new_rig):
    rig = new_rig()
    rig.offer(b"old")
    rig.answer(ACCEPTED)
    with contextlib.closing(sqlite3.connect(rig.path)) as db:
        db.executescript(
            "PRAGMA writable_schema = ON; UPDATE sqlite_master SET rootpage = 999;"
            "PRAGMA schema_version = 99"
        )
    rig.offer(b"new")
    rig.pump()
    rig.pump(1)
    assert rig.sender.damage and [row.body for row in rig.rows()] == [b"new"]
