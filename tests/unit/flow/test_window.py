from pipeline.flow.window import Sharers, Window
from pipeline.flow.work import DeliveryTag


def test_a_full_window_reopens_only_when_a_useful_share_is_free():
    window = Window(entries=100, size=10**6, refill=1000)
    window.hold({str(n): 1 for n in range(100)})
    window.release([str(n) for n in range(24)] * 2)
    assert window.room() == (0, 0)
    window.release(["24"])
    assert window.room() == (25, 10**6 - 75)


def test_bytes_exhaust_the_window_too():
    window = Window(entries=100, size=1000, refill=1)
    window.hold({"large": 5000, "small": 1})
    window.release(["small"])
    assert window.exhausted
    window.release(["large"])
    assert window.room() == (100, 1000)


def test_a_quarter_of_the_bytes_must_be_free():
    window = Window(entries=100, size=1000, refill=1)
    window.hold({"a": 750, "b": 1, "c": 249})
    window.release(["c"])
    assert window.exhausted
    window.release(["b"])
    assert window.room() == (99, 250)


def test_room_for_one_batch_is_enough():
    window = Window(entries=100, size=10**6, refill=5)
    window.hold(dict.fromkeys(range(100), 1))
    window.release(list(range(5)))
    assert window.room()[0] == 5


def test_busy_partitions_have_equal_parts_of_a_batch_at_least():
    flags = bytearray(8)
    first, second = Sharers(flags, 0), Sharers(flags, 1)
    assert [first.count(is_using=True), second.count(is_using=False)] == [1, 2]
    assert [first.count(is_using=True), second.count(is_using=True)] == [1, 2]
    window = Window(400, 10**6, refill=100)
    window.hold({DeliveryTag(str(n)): 1 for n in range(150)})
    rooms = []
    for count in (2, 8, 1):
        window.share_among(count)
        rooms.append((window.limit, window.room()[0]))
    assert rooms == [(200, 50), (100, 0), (400, 250)]
