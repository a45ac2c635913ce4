from procs.servers.api import snapshots
from procs.servers.api.snapshots import Snapshots

START = (0, "")


def first_page(kept, question):
    """Returns the position after it."""
    return list(kept.rows(question, START, 10, lambda: range(1000)))[9][0]


def test_first_pages_do_not_push_out_a_ranking_that_is_being_read(tmp_path):
    kept = Snapshots(tmp_path)
    position = first_page(kept, "reader")
    kept.rows("reader", position, 10, list)
    others = {n: first_page(kept, n) for n in range(200)}
    assert kept.has("reader", position) and sum(map(kept.has, others, others.values())) == 63


def test_they_are_bounded_in_bytes_and_in_time(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "_MAX_BYTES", 10_000)
    kept = Snapshots(tmp_path)
    positions = {n: first_page(kept, n) for n in range(5)}
    kept.drop_old()
    assert [n for n in positions if kept.has(n, positions[n])] == [3, 4]
    monkeypatch.setattr(snapshots, "LIFETIME", -1)
    kept.drop_old()
    assert not kept.has(4, positions[4])


def test_pages_come_even_if_nothing_can_be_written(tmp_path):
    kept = Snapshots(tmp_path / "absent")
    rows = kept.rows("q", first_page(kept, "q"), 2, lambda: range(1000))
    assert [row for _, row in rows] == [10, 11, 12]
