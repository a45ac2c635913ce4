import random
import time

from pipeline.sources.interface import Room
from pipeline.sources.settings import SourceSettings, source_of
from tests.support.entries import successes


def test_stopping_in_mid_stream_spends_no_delivery(rabbit):
    queue = rabbit.new_queue(deliveries=1)
    chance = random.Random(1)
    taken = 0
    queue.publish(successes(12_000))
    for _ in range(10):
        source = source_of(SourceSettings(url=rabbit.url, queue=queue.name))
        consumer = source.open(Room(300, 10**9))
        held = []
        enough = taken + chance.randint(300, 700)
        while taken < enough or held or not consumer.is_quiet():
            room = Room(300 - len(held), 10**9)
            now = time.monotonic()
            arrived = consumer.step(now, room, taking=taken < enough).messages
            held = held + arrived
            taken = taken + len(arrived)
            chance.shuffle(held)
            consumer.ack([held.pop() for _ in range(chance.randint(0, len(held)))], now)
            time.sleep(0.001)
        consumer.close()
    assert (queue.waiting(), queue.dead.waiting()) == (12_000 - taken, 0)
