"""A buffer whose file is damaged or removed, or whose disk is full."""

import contextlib
import resource
import shutil
import sqlite3

import pytest

from pipeline.common.sqlite import SqliteFile
from pipeline.flow.work import Outcome
from pipeline.sinks.buffer.disk import DiskBuffer, export
from pipeline.sinks.buffer.pages import read_rows
from pipeline.sinks.buffer.rows import READY, SPENT, Stored
from pipeline.sinks.buffer.survey import survey_buffers
from pipeline.sinks.file import FileSettings
from tests.support.buffer_rig import ACCEPTED, FAILED
from tests.support.sqlite import remove_while_opening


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
    bodies = numbered(60 if size < 4096 else 12, size)
    path = tmp_path / "s.sqlite"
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
        rig.close()


def test_a_damaged_frame_of_the_log_costs_only_the_events_on_it(tmp_path, own):
    """`sqlite3 .recover` finds none of these events."""
    bodies = numbered(1000, 600)
    disk = own(DiskBuffer(tmp_path / "s", create=True))
    disk.add([Stored(None, READY, 0, "", "key", 1, "é", "id", body) for body in bodies])
    log = (tmp_path / "s-wal").read_bytes()
    start = log.index(bodies[100])
    (tmp_path / "copy-wal").write_bytes(log[:start] + bytes(100) + log[start + 100 :])
    found = {row.body for row in read_rows(shutil.copy(tmp_path / "s", tmp_path / "copy"))}
    assert found == set(bodies) - {bodies[100]}


def test_a_damaged_header_does_not_bring_back_the_pages_that_were_sent(tmp_path):
    """`sqlite3 .recover --ignore-freelist` brings back about half of the sent events."""
    bodies = numbered(1000, 600)
    path = tmp_path / "s"
    write_buffer(path, bodies)
    with contextlib.closing(DiskBuffer(path, create=True)) as disk:
        disk._db.execute("PRAGMA secure_delete = OFF")
        disk.remove(range(1, 801))
    path.write_bytes(bytes(4096) + path.read_bytes()[4096:])
    assert {row.body for row in read_rows(path)} == set(bodies[800:])


def test_a_recovery_that_is_cut_short_goes_on_at_the_next_start(new_rig, tmp_path):
    bodies = numbered(1000, 10)
    path = tmp_path / "s.sqlite"
    write_buffer(path, bodies)
    path.write_bytes(bytes(4096) + path.read_bytes()[4096:])
    first = new_rig()
    first.pump()
    first.close()
    second = new_rig()
    assert set(second.send_all()) == set(bodies)
    assert first.news() + second.news() == ["buffer_damaged", "buffer_recovered"]


@pytest.mark.parametrize("removed", ["s.sqlite*", "s.sqlite", "s.sqlite-wal"])
@pytest.mark.parametrize("then", ["more", "stop"])
def test_nothing_is_lost_with_a_file_that_is_removed(new_rig, tmp_path, removed, then):
    rig = new_rig()
    bodies = numbered(300, 10)
    rig.offer(*bodies)
    for file in tmp_path.glob(removed):
        file.unlink()
    if then == "more":
        assert rig.offer(b"more") == [Outcome.ACCEPTED]
    else:
        rig.close()
    assert set(new_rig().send_all()) == {*bodies, *[b"more"] * (then == "more")}
    assert not list(tmp_path.glob("*removed*"))


def test_nor_with_one_that_is_removed_while_it_is_opened(new_rig, tmp_path, monkeypatch):
    bodies = numbered(300, 10)
    write_buffer(tmp_path / "s.sqlite", bodies)
    remove_while_opening(monkeypatch, tmp_path / "s.sqlite")
    assert new_rig().offer(b"more") == [Outcome.ACCEPTED]
    assert set(new_rig().send_all()) == {*bodies, b"more"}


def test_nor_with_one_that_is_removed_while_it_is_looked_for(new_rig, monkeypatch):
    def look_after_removing(file):
        while doomed:
            doomed.pop().unlink()
        return look(file)

    doomed = []
    look = SqliteFile.is_in_place
    bodies = numbered(300, 10)
    monkeypatch.setattr(SqliteFile, "is_in_place", look_after_removing)
    rig = new_rig()
    rig.offer(*bodies)
    doomed.append(rig.path)
    assert rig.offer(b"more") == [Outcome.ACCEPTED] and not doomed
    assert set(new_rig().send_all()) == {*bodies, b"more"}


def test_a_buffer_is_counted_before_its_first_step(new_rig, tmp_path):
    write_buffer(tmp_path / "s.sqlite", numbered(300, 10))
    state = new_rig().state
    assert (state.buffer_uncounted, state.buffered) == (False, 300)


def test_after_a_stop_the_file_alone_holds_every_event(new_rig, tmp_path):
    rig = new_rig()
    rig.offer(*numbered(300))
    rig.close()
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
    rig = new_rig(buffer_reliable=reliable)
    bodies = numbered(500)
    rig.offer(*bodies)
    with full_disk():
        rig.answer(FAILED)
        rig.pump(1)
        assert rig.offer(b"more") == [Outcome.DEFERRED] and "disk" in str(rig.outage)
        assert sorted(rig.send_all()) == sorted(bodies)
        rig.pump(1)
        assert not rig.path.exists() or rig.path.stat().st_size < 4096
    rig.pump(1)
    assert rig.offer(b"more") == [Outcome.ACCEPTED] and not rig.outage


def test_what_was_sent_on_a_full_disk_is_written_once_there_is_room(new_rig):
    rig = new_rig(buffer_reliable=False, backoff=600)
    rig.offer(*numbered(1500, 10))
    with full_disk():
        rig.answer(FAILED)
        for _ in range(20):
            rig.pump(2)
            rig.answer(ACCEPTED)
        assert rig.outage and rig.state.buffered < 1000
    for _ in range(9):
        rig.pump(1)
    rows = rig.rows()
    assert not rig.outage and len(rows) == rig.state.buffered
    assert [row.reply for row in rows if row.tries] == ["HTTP 503"] * 100


def test_a_whole_buffer_that_cannot_be_opened_is_not_called_damaged(tmp_path):
    DiskBuffer(path := tmp_path / "s.sqlite", create=True).close()
    shutil.copy(path, tmp_path / "s.sqlite.removed-1.unread")
    (tmp_path / "s.sqlite-wal").mkdir()
    found = survey_buffers(tmp_path, [FileSettings(name="s", buffer="disk")])
    assert [(info.state, info.events) for info in found] == [("unreadable", None), ("ok", 0)]
