from pipeline.sources.interface import Room
from pipeline.sources.pubsub.demand import MAX_PULLS, Demand

PLENTY = Room(10**6, 10**12)


def pull(demand, free=PLENTY, *, size=1000, available=10**6):
    """Makes one pull, and returns how many messages it asked for."""
    count = demand.start_pull(free)
    received = min(count, available)
    demand.end_pull(count, received=received, received_bytes=received * size)
    return count


def test_pulls_grow_with_a_backlog_and_shrink_without_one():
    demand = Demand()
    assert [pull(demand) for _ in range(7)] == [1, 4, 16, 64, 256, 1000, 1000]
    assert demand.max_pulls == MAX_PULLS
    assert [pull(demand, available=0) for _ in range(12)][-1] == 1 and demand.max_pulls == 2


def test_open_pulls_share_the_free_room():
    demand = Demand()
    for _ in range(6):
        pull(demand)
    assert [demand.start_pull(Room(1500, 10**12)) for _ in range(3)] == [1000, 500, 0]
    demand.end_pull(1000)
    assert demand.start_pull(Room(1500, 600_000)) == 100
    assert demand.start_pull(Room(1500, -1)) == 0


def test_one_pull_of_small_messages_does_not_make_it_forget_large_ones():
    demand = Demand()
    for size in (10**6, 10**6, 10**6, 0):
        pull(demand, size=size)
    assert demand.start_pull(Room(1000, 3 * 10**6)) == 4
