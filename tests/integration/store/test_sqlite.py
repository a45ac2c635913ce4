import contextlib
import shutil
import sqlite3

import pytest
from msgspec.structs import replace

from pipeline.entry.parsing import parse
from pipeline.store.interface import Query
from pipeline.store.types import store_at
from tests.support.entries import make, to_bytes
from tests.support.sqlite import remove_while_opening

ENTRY = parse(to_bytes(make(0)))


def entries(start, count):
    return [replace(ENTRY, attempt_id=str(n), time_us=n) for n in range(start, start + count)]


def count(path):
    with contextlib.closing(store_at(f"sqlite:///{path}").open_reader()) as reader:
        return reader.count(Query())


@pytest.mark.parametrize(
    ("removed", "kept"), [("logs*", 5), ("logs", 5), ("logs-wal", 15), ("logs-shm", 15)]
)
def test_a_save_does_not_end_in_a_file_that_was_removed(own, tmp_path, removed, kept):
    writer = own(store_at(f"sqlite:///{tmp_path}/logs").open_writer())
    writer.save(entries(0, 10))
    for file in tmp_path.glob(removed):
        file.unlink()
    writer.save(entries(10, 5))
    assert count(tmp_path / "logs") == kept and "removed" in writer.warnings[0]


def test_nor_in_one_that_was_removed_while_it_was_opened(own, tmp_path, monkeypatch):
    remove_while_opening(monkeypatch, tmp_path / "logs")
    own(store_at(f"sqlite:///{tmp_path}/logs").open_writer()).save(entries(0, 5))
    assert count(tmp_path / "logs") == 5


def test_a_file_that_is_moved_away_is_whole(own, tmp_path):
    writer = own(store_at(f"sqlite:///{tmp_path}/logs").open_writer())
    writer.save(entries(0, 10))
    (tmp_path / "logs").rename(tmp_path / "old")
    writer.check()
    assert (count(tmp_path / "old"), count(tmp_path / "logs")) == (10, 0)


def test_after_a_close_the_file_alone_is_whole_though_another_has_it_open(own, tmp_path):
    writer = store_at(f"sqlite:///{tmp_path}/logs").open_writer()
    own(sqlite3.connect(tmp_path / "logs")).execute("SELECT count(*) FROM entries").fetchall()
    writer.save(entries(0, 10))
    writer.close()
    assert count(shutil.copy(tmp_path / "logs", tmp_path / "copy")) == 10


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("filters", [{}, {"tenant_id": "acme"}, {"until_us": 10**9}])
def test_the_work_of_a_search_grows_no_faster_than_its_rows(own, tmp_path, filters, tied):
    writer = own(store_at(f"sqlite:///{tmp_path}/logs").open_writer())
    steps = []
    for start, more in ((0, 8192), (8192, 3 * 8192)):
        writer.save([replace(e, time_us=0) if tied else e for e in entries(start, more)])
        reader = own(store_at(f"sqlite:///{tmp_path}/logs").open_reader())
        ticks = []
        reader._db._db.set_progress_handler(lambda ticks=ticks: ticks.append(1), 1000)
        assert sum(1 for _ in reader.search(Query(**filters))) == start + more
        steps.append(len(ticks))
    assert steps[1] < 4.5 * steps[0]


def test_nor_does_that_of_its_pages_when_all_rows_share_a_time(own, tmp_path):
    writer = own(store_at(f"sqlite:///{tmp_path}/logs").open_writer())
    steps = []
    for start, more in ((0, 8192), (8192, 3 * 8192)):
        writer.save([replace(e, time_us=0) for e in entries(start, more)])
        reader = own(store_at(f"sqlite:///{tmp_path}/logs").open_reader())
        ticks = []
        ids = []
        reader._db._db.set_progress_handler(lambda ticks=ticks: ticks.append(1), 1000)
        while page := list(reader.search(Query("acme"), 1000, (0, ids[-1]) if ids else None)):
            ids += [row.id for row in page]
        assert ids == list(range(start + more, 0, -1))
        steps.append(len(ticks))
    assert steps[1] < 4.5 * steps[0]
