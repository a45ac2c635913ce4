"""The SQLite file frees the space of deleted rows, also if an earlier release made it."""

import contextlib
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from pipeline.entry.parsing import parse
from pipeline.store.interface import Query
from pipeline.store.sqlite import rebuild, shrinking
from pipeline.store.types import store_at
from tests.support.entries import make, to_bytes
from tests.support.programs import need

ENTRY = parse(to_bytes(make(0, data="x" * 1000)))
RELEASED = sorted(Path(__file__).parents[2].glob("released/*/logs.sqlite"))[0]


def entries(numbers, tenant="t"):
    return [replace(ENTRY, attempt_id=str(n), time_us=n, tenant_id=tenant) for n in numbers]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "logs"


@pytest.fixture
def old(path, own, monkeypatch):
    """A writer on a released file that is half empty, and counts as too large for a VACUUM."""
    monkeypatch.setattr(shrinking, "_MAX_BYTES_TO_VACUUM", 0)
    monkeypatch.setattr(shrinking, "_FIRST_BACKOFF", 0)
    monkeypatch.setattr(rebuild, "_STEP_SECONDS", 0.001)
    shutil.copy(RELEASED, path)
    writer = own(store_at(f"sqlite:///{path}").open_writer())
    writer.save(entries(range(4000)))
    writer.delete_before(2000, 9999)
    return writer


def size(path):
    return sum(file.stat().st_size for file in path.parent.iterdir())


def finish(writer):
    while (step := writer.shrink()).has_more:
        pass
    return step.obstacle


def rows(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return db.execute("SELECT * FROM entries ORDER BY id").fetchall()


def has_copy(path):
    return any(path.parent.glob("*rebuild*"))


@pytest.mark.parametrize("made_by", ["this release", "an earlier one"])
def test_it_shrinks_after_retention(own, path, made_by):
    if made_by == "an earlier one":
        shutil.copy(RELEASED, path)
    writer = own(store_at(f"sqlite:///{path}").open_writer())
    writer.save(entries(range(8000)))
    writer.delete_before(7000, 9999)
    kept = rows(path)
    assert not finish(writer) and size(path) < 2_000_000 and rows(path) == kept


def test_it_shrinks_as_a_tenant_is_erased(own, path):
    writer = own(store_at(f"sqlite:///{path}").open_writer())
    writer.save(entries(range(7000), "leaver") + entries(range(1000)))
    assert sum(map(len, writer.delete_tenant("leaver"))) == 7000 and size(path) < 2_500_000


def test_a_store_that_saves_as_much_as_it_deletes_moves_nothing(own, path):
    writer = own(store_at(f"sqlite:///{path}").open_writer())
    writer.save(entries(range(8000)))
    for start in range(0, 4000, 400):
        writer.delete_before(start + 400, 9999)
        assert not writer.shrink().has_more
        writer.save(entries(range(8000 + start, 8400 + start)))


def test_a_large_old_file_is_rewritten_between_saves_and_deletes(old, path):
    path.chmod(0o640)
    steps = 0
    released = len(rows(path)) - 2000
    while old.shrink().has_more:
        steps += 1
        old.delete_before(2000 + steps, 9999)
        # The id of the newest row is given again once that row is deleted.
        old.save(entries([4000 + steps, -steps]))
        old.shrink()
        old.delete_before(0, 9999)
        kept = rows(path)
    assert steps > 1 and rows(path) == kept and len(kept) == 2000 + released
    assert not has_copy(path) and path.stat().st_size < 4_500_000
    assert path.stat().st_mode & 0o777 == 0o640

    old.save(entries([*range(3000, 4000), 9000]))
    with contextlib.closing(store_at(f"sqlite:///{path}").open_reader()) as reader:
        assert reader.count(Query(tenant_id="t")) == 2001 and not old.warnings
    old.delete_before(9000, 9999)
    assert not finish(old) and size(path) < 500_000


def test_a_tenant_erased_meanwhile_does_not_come_back(old, path):
    old.save(entries([5000], "leaver"))
    assert old.shrink().has_more and has_copy(path)
    with contextlib.closing(store_at(f"sqlite:///{path}").open_writer()) as command:
        assert sum(map(len, command.delete_tenant("t"))) == 2000
    assert "another program writes" in finish(old) and not has_copy(path)
    kept = rows(path)
    assert not finish(old) and rows(path) == kept and size(path) < 500_000


def test_the_swap_waits_for_a_reader_and_locks_no_one_out(old, path, monkeypatch):
    shell = subprocess.Popen([need("sqlite3"), path], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with shell:
        shell.stdin.write(b"SELECT count(*) FROM entries;\n")
        shell.stdin.flush()
        count = int(shell.stdout.readline())
        monkeypatch.setattr(rebuild, "_SWAP_TIMEOUT", -1)
        assert "keeps it open" in finish(old) and not has_copy(path)
        monkeypatch.setattr(rebuild, "_SWAP_TIMEOUT", 600)
        assert not finish(old) and has_copy(path)
        old.save(entries([5000]))
        another = subprocess.check_output(["sqlite3", path, "SELECT count(*) FROM entries"])
        assert int(another) == count + 1
    assert not finish(old) and not has_copy(path) and len(rows(path)) == count + 1


def test_one_who_opened_the_old_file_cannot_use_it_after_the_swap(old, path, own):
    late = own(sqlite3.connect(path, timeout=0))
    assert not finish(old) and not has_copy(path)
    with pytest.raises(sqlite3.OperationalError, match="locked"):
        late.execute("DELETE FROM entries")


def test_a_swap_that_fails_leaves_the_old_file_in_use(old, path):
    kept = rows(path)
    old.shrink()
    rebuild.remove_copies(path)
    assert "cannot shrink" in finish(old)
    old.save(entries([5000]))
    assert rows(path)[:-1] == kept and not old.warnings


def test_an_index_of_the_operators_own_is_never_lost(old, path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("CREATE INDEX mine ON entries (attempt_id)")
    assert "not logmq's" in finish(old) and not has_copy(path)


def test_the_copy_of_a_rebuild_that_was_killed_is_removed(own, path):
    writer = own(store_at(f"sqlite:///{path}").open_writer())
    for tidy in (writer.shrink, lambda: writer.scrub(at_any_size=False)):
        path.with_name("logs-rebuild-1").touch()
        tidy()
        assert not has_copy(path)
