import pytest

from pipeline.flow.replicas import Replicas

# Those known at the start; then the time, those online, those that confirm, and whether it waits.
CASES = {
    "one leaves": (0, [(0, 2, 2, 0), (10, 1, 1, 1), (14.9, 1, 1, 1), (15, 1, 1, 0), (16, 1, 1, 0)]),
    "silent": (0, [(0, 1, 0, 1), (5, 1, 0, 0), (99, 1, 0, 0), (100, 1, 1, 0), (101, 1, 0, 1)]),
    "silent, and one leaves": (0, [(0, 2, 1, 1), (5, 2, 1, 0), (8, 1, 0, 1), (13, 1, 0, 0)]),
    "two leave": (0, [(0, 2, 2, 0), (1, 1, 1, 1), (5, 0, 0, 1), (9, 0, 0, 1), (10, 0, 0, 0)]),
    "one left before the start": (2, [(0, 1, 1, 1), (5, 1, 1, 0)]),
    "there are none": (0, [(0, 0, 0, 0)]),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_each_missing_replica_is_awaited_for_five_seconds(case):
    known, steps = CASES[case]
    replicas = Replicas(known)
    for now, online, confirmed, waits in steps:
        replicas.note(online, confirmed, now)
        assert replicas.are_awaited == waits, now
    assert replicas.known == online
