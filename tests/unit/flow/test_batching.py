from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from pipeline.flow import NEVER
from pipeline.flow.batching import BatchQueue, Triggers


@dataclass
class Item:
    size: int


def test_each_trigger():
    queue = BatchQueue(Triggers(items=3, bytes=100, timeout=10, idle_timeout=4))
    assert queue.due_at() == NEVER
    queue.extend([Item(1)], now=0)
    assert queue.due_at() == 4
    queue.extend([Item(1)], now=7)
    assert queue.due_at() == 10 and not queue.take(9.9) and not queue.is_full
    queue.extend([Item(1), Item(60), Item(60)], now=8)
    assert queue.is_full
    assert [len(queue.take(8)) for _ in range(3)] == [3, 1, 0]
    queue.flush()
    queue.extend([Item(1)], now=8)
    assert len(queue.take(8)) == 2


@given(st.lists(st.integers(1, 150)), st.integers(1, 5))
def test_batches_keep_order_and_limits(sizes, max_items):
    queue = BatchQueue(Triggers(max_items, 100, timeout=0, idle_timeout=0))
    queue.extend([Item(size) for size in sizes], 0)
    batches = [[item.size for item in batch] for batch in iter(lambda: queue.take(0), [])]
    assert [size for batch in batches for size in batch] == sizes and queue.bytes == 0
    assert all(len(b) == 1 or (len(b) <= max_items and sum(b) <= 100) for b in batches)


def test_removing_flushed_items_does_not_make_later_ones_due():
    queue = BatchQueue(Triggers(items=9, bytes=100, timeout=10, idle_timeout=0))
    queue.extend([Item(1), Item(2), Item(2)], now=0)
    queue.flush()
    queue.extend([Item(3), Item(3), Item(4)], now=0)
    assert queue.remove_all(lambda item: item.size == 2) and queue.remove(-1) == Item(4)
    assert queue.due_at() == -NEVER
    assert queue.remove(-3) == Item(1) and queue.due_at() == 10
