"""A buffered driver on a real file, with a transport that the test answers for."""

import contextlib
import resource
import shutil
import sqlite3
import time

import pytest

from pipeline.flow import NEVER
from pipeline.flow.batching import Triggers
from pipeline.flow.outbox import Limits, Outbox
from pipeline.flow.pace.rule import Pace
from pipeline.flow.retry import RetryPolicy
from pipeline.flow.work import Outcome, Result, SinkEvents
from pipeline.sinks.buffer.disk import DiskBuffer, export
from pipeline.sinks.buffer.driver import BufferedDriver
from pipeline.sinks.buffer.pages import read_rows
from pipeline.sinks.buffer.rows import READY, SPENT, Stored
from pipeline.sinks.buffer.survey import survey_buffers
from pipeline.sinks.driver import Driver
from pipeline.sinks.file import FileSettings
from pipeline.sinks.interface import SinkSettings
from tests.support.sending import batch_of

ACCEPTED, FAILED = Result(Outcome.ACCEPTED), Result(Outcome.FAILED, "HTTP 503")


class Rig:
    def __init__(self, path, policy, **settings):
        self.path, self.now, self.open, self._ended = path, 0, [], []
        limits = Limits(requests=100, share=100, share_bytes=10**9, probe_interval=2)
        outbox = Outbox(Triggers(1, 10**9, 0, 0), limits, "defer", Pace.of(100))
        inner = Driver(outbox, self, lambda *_: None)
        self.driver = BufferedDriver(inner, SinkSettings("s", **settings), 1, limits, path, policy)

    def start(self, batches, now):
        self.open += batches

    def collect(self, now):
        ended, self._ended = self._ended, []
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
                event.ref.kind, event.ref.subject = 2, f"acme\t{alerts_of}\tatt"
        self.driver.offer(SinkEvents(events), self.now)
        return [result.outcome for result, group in self.pump() for _ in group]

    def answer(self, result, **options):
        self._ended, self.open = [(batch, result) for batch in self.open], []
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
            if not self.driver.file.stored:
                return bodies
        raise AssertionError("it never emptied")

    def sending(self):
        self.pump(1)
        return [event.body for batch in self.open for event in batch]

    def news(self):
        return [event for event, _ in self.driver.file.news]

    def rows(self):
        return list(export(self.path))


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
    assert rig.offer(b"small") == [Outcome.DEFERRED] and rig.driver.is_full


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
        assert len(rig.open) == 1 and not rig.driver.file.has_spent
        rig.answer(FAILED)
        rig.pump(1)
        rig.pump(1)
    assert [(row.due, row.tries) for row in rig.rows()] == [(SPENT, 3)]
    assert rig.driver.file.has_spent and not rig.open and rig.driver.file.stored == 0


def test_a_stop_records_what_was_sent_and_spends_no_try_on_the_rest(new_rig):
    rig = new_rig()
    rig.offer(b"sent", b"unsent")
    rig.answer(FAILED)
    rig.pump(1)
    rig.pump(1)
    rig.open.pop()
    rig.answer(ACCEPTED)
    rig.driver.outbox.defer_sending(rig.now)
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
    for _ in range(5):
        rig.pump(1)
    assert sorted(row.body for row in rig.rows()) == [b"new", b"old"]


def numbered(count, size=0):
    return [b'{"n":%d,"pad":"%b"}' % (n, b"x" * (size or n % 7 * 1500)) for n in range(count)]


def write_buffer(path, bodies):
    with contextlib.closing(DiskBuffer(path, create=True)) as disk:
        disk.add([Stored(None, READY, 0, "", "key", 1, "é", "id", body) for body in bodies])


def test_the_pages_give_the_rows_that_sql_does(tmp_path, own):
    write_buffer(tmp_path / "s", [*numbered(900), *(b"x" * n for n in range(4000, 4100))])
    disk = own(DiskBuffer(tmp_path / "s", create=True))
    disk._db.execute("PRAGMA secure_delete = OFF")
    disk.remove([n for n in range(1, 700) if n % 9])
    changes = ((900, 1.8e9 + 0.5, 300), (901, SPENT, 1), (902, 2**40, 70_000))
    disk.record([Stored(n, due, tries, "503", "", 0, "", "", b"") for n, due, tries in changes], [])
    assert sorted(read_rows(tmp_path / "s"), key=lambda row: row.id) == list(export(tmp_path / "s"))


@pytest.mark.parametrize("size", [200, 6000], ids=["short rows", "long rows"])
def test_any_one_zeroed_page_costs_only_the_events_on_it(new_rig, tmp_path, size):
    bodies, path = numbered(60 if size < 4096 else 12, size), tmp_path / "s.sqlite"
    write_buffer(path, bodies)
    whole = path.read_bytes()
    for start in range(0, len(whole), 4096):
        for file in tmp_path.iterdir():
            file.unlink()
        page = whole[start : start + 4096]
        path.write_bytes(whole[:start] + bytes(4096) + whole[start + 4096 :])
        on_it = max(page.count(b'{"n":'), b"xxx" in page)
        assert len({row.body for row in export(path)} & set(bodies)) >= len(bodies) - on_it
        rig = new_rig()
        sent = set(rig.send_all())
        assert sent <= set(bodies) and len(sent) >= len(bodies) - on_it
        rig.driver.close(rig.now)


def test_a_recovery_that_is_cut_short_goes_on_at_the_next_start(new_rig, tmp_path):
    bodies, path = numbered(1000, 10), tmp_path / "s.sqlite"
    write_buffer(path, bodies)
    path.write_bytes(bytes(4096) + path.read_bytes()[4096:])
    first = new_rig()
    first.pump()
    first.driver.close(0)
    second = new_rig()
    assert set(second.send_all()) == set(bodies)
    assert first.news() + second.news() == ["buffer_damaged", "buffer_recovered"]


@pytest.mark.parametrize("removed", ["s.sqlite*", "s.sqlite", "s.sqlite-wal"])
@pytest.mark.parametrize("then", ["more", "stop"])
def test_nothing_is_lost_with_a_file_that_is_removed(new_rig, tmp_path, removed, then):
    rig, bodies = new_rig(), numbered(300, 10)
    rig.offer(*bodies)
    for file in tmp_path.glob(removed):
        file.unlink()
    if then == "more":
        assert rig.offer(b"more") == [Outcome.ACCEPTED]
    else:
        rig.driver.close(0)
    assert set(new_rig().send_all()) == {*bodies, *[b"more"] * (then == "more")}
    assert not list(tmp_path.glob("*removed*"))


def test_after_a_stop_the_file_alone_holds_every_event(new_rig, tmp_path):
    rig = new_rig()
    rig.offer(*numbered(300))
    rig.driver.close(0)
    assert len(list(export(shutil.copy(rig.path, tmp_path / "copy")))) == 300


@contextlib.contextmanager
def full_disk():
    """No file can be written past its first byte."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("reliable", [True, False])
def test_it_drains_on_a_full_disk_and_gives_the_space_back(new_rig, reliable):
    rig, bodies = new_rig(buffer_reliable=reliable), numbered(500)
    rig.offer(*bodies)
    with full_disk():
        rig.answer(FAILED)
        rig.pump(1)
        assert rig.offer(b"more") == [Outcome.DEFERRED] and "disk" in str(rig.driver.file.outage)
        assert sorted(rig.send_all()) == sorted(bodies)
        rig.pump(1)
        assert not rig.path.exists() or rig.path.stat().st_size < 4096
    rig.pump(1)
    assert rig.offer(b"more") == [Outcome.ACCEPTED] and not rig.driver.file.outage


def test_what_was_sent_on_a_full_disk_is_written_once_there_is_room(new_rig):
    rig = new_rig(buffer_reliable=False, backoff=600)
    rig.offer(*numbered(1500, 10))
    with full_disk():
        rig.answer(FAILED)
        for _ in range(20):
            rig.pump(2)
            rig.answer(ACCEPTED)
        assert rig.driver.file.outage and rig.driver.file.stored < 1000
    for _ in range(9):
        rig.pump(1)
    rows = rig.rows()
    assert not rig.driver.file.outage and len(rows) == rig.driver.file.stored
    assert [row.reply for row in rows if row.tries] == ["HTTP 503"] * 100


def test_a_whole_buffer_that_cannot_be_opened_is_not_called_damaged(tmp_path):
    DiskBuffer(path := tmp_path / "s.sqlite", create=True).close()
    shutil.copy(path, tmp_path / "s.sqlite.removed-1.unread")
    (tmp_path / "s.sqlite-wal").mkdir()
    found = survey_buffers(tmp_path, [FileSettings(name="s", buffer="disk")])
    assert [(info.state, info.events) for info in found] == [("ok", None), ("ok", 0)]


@pytest.mark.parametrize("reliable", [True, False])
def test_ordered_alerts_leave_one_at_a_time_through_failures_and_restarts(new_rig, reliable):
    rig = new_rig(tries=2, ordered=True, buffer_reliable=reliable)
    rig.offer(b"a1", b"a2", b"a3", alerts_of="a")
    rig.offer(b"b1", alerts_of="b")
    assert rig.sending() == [b"a1", b"b1"]
    rig.answer(FAILED, stopping=True)
    rig.driver.close(rig.now)

    rig = new_rig(tries=2, ordered=True, buffer_reliable=reliable)
    rig.offer(b"a4", alerts_of="a")
    assert rig.sending() == [b"a1", b"b1"]
    rig.answer(FAILED)  # Both are out of tries.
    for body in (b"a2", b"a3", b"a4"):
        rig.pump(1)
        assert rig.sending() == [body]
        rig.answer(ACCEPTED)


def test_held_alerts_all_go_once_the_sink_is_no_longer_ordered(new_rig):
    rig = new_rig(ordered=True)
    rig.offer(b"1", b"2", b"3", alerts_of="a")
    rig.driver.close(rig.now)
    assert new_rig().sending() == [b"1", b"2", b"3"]
