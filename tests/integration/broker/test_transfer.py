"""Rows between streams are applied once and in order, whoever carries them."""

import pytest

from pipeline.broker.replication import Replication
from pipeline.broker.script import Script
from pipeline.broker.transfer.requests import Transfer, pass_on, transfer_now
from pipeline.entry.parsing import parse
from pipeline.entry.partition import MAIN
from pipeline.errors import OutageError
from tests.support.broker import read
from tests.support.entries import make


@pytest.fixture
def main(join):
    return join(partitions=2)


def queue(redis, main, *names):
    redis.publish([make(name) for name in names])
    entries = [parse(m.body, m.id, m.taken_ms) for m in read(main, 10**4).messages]
    for _ in range(2):  # The second call is as after a lost reply.
        pass_on(main, entries, [1] * len(entries))


def arrived(redis):
    return [parse(fields[b"body"]).attempt_id for _, fields in redis.client.xrange("logmq.1")]


def at_step(monkeypatch, name, action):
    """Calls `action` once, just before the script with that name."""
    run = Script.run_for_bodies

    def interrupted(script, *args):
        if script.name.endswith(name):
            monkeypatch.undo()
            action()
        return run(script, *args)

    monkeypatch.setattr(Script, "run_for_bodies", interrupted)


@pytest.mark.parametrize("step", ["apply", "finish"])
def test_a_carrier_that_dies_leaves_its_page_to_the_next(shared_redis, main, monkeypatch, step):
    def die():
        raise OutageError("gone")

    queue(shared_redis, main, *range(1200))
    at_step(monkeypatch, step, die)
    with pytest.raises(OutageError):
        Transfer(MAIN, 1).run(Replication(main))
    transfer_now(Replication(main), MAIN, 1)
    assert arrived(shared_redis) == list(map(str, range(1200)))
    assert not shared_redis.length() and not shared_redis.client.keys("{logmq}*transfer*")


@pytest.mark.parametrize("step", ["apply", "finish"])
def test_a_carrier_that_was_paused_repeats_nothing(shared_redis, main, monkeypatch, step):
    def others_go_on():
        for name in "bc":
            transfer_now(Replication(main), MAIN, 1)
            queue(shared_redis, main, name)

    queue(shared_redis, main, "a")
    at_step(monkeypatch, step, others_go_on)
    transfer_now(Replication(main), MAIN, 1)
    assert arrived(shared_redis) == ["a", "b", "c"]


def test_nothing_is_lost_if_the_sources_clock_has_gone_back(shared_redis, main):
    shared_redis.client.hset("{logmq.1}:logmq:transfer_tokens", MAIN, 4 * 10**15)
    for name in "ab":
        queue(shared_redis, main, name)
        transfer_now(Replication(main), MAIN, 1)
    assert arrived(shared_redis) == ["a", "b"]
