import pytest

from pipeline.alerts.settings import AlertSettings
from pipeline.entry.parsing import parse
from pipeline.stages.batcher.checkpoints import Checkpoints
from pipeline.stages.batcher.sharding import Sharding
from tests.support.entries import rounds, to_bytes


def batch(pattern, tenants=20):
    return [parse(to_bytes(entry)) for entry in rounds(pattern, tenants)]


def hand_on(sharding, entries):
    """Returns the shards that got entries, and the checkpoint that they got, if any."""
    sharding.add(entries, None)
    return taken(sharding)


def taken(sharding):
    frames = list(sharding.take())
    checkpoints = [frame.signals.checkpoint for _, frame in frames if frame.signals]
    assert len(checkpoints) in (0, 3)
    return {index for index, frame in frames if frame.entries}, next(iter(checkpoints), None)


def test_one_shard_judges_while_many_tenants_fail_and_each_change_waits_for_a_checkpoint():
    sharding = Sharding(3, AlertSettings(), Checkpoints(1))
    assert hand_on(sharding, batch("S")) == ({0, 1, 2}, None)
    shards, checkpoint = hand_on(sharding, batch("F"))
    assert not shards and not checkpoint.waits_for_sends
    assert hand_on(sharding, batch("S" * 50)) == (set(), None)
    assert not sharding.note_checkpoint(checkpoint.id + 1) and sharding.note_checkpoint(
        checkpoint.id
    )
    assert taken(sharding) == ({0}, None)

    _, checkpoint = hand_on(sharding, batch("S" * 500))
    sharding.note_checkpoint(checkpoint.id)
    assert taken(sharding) == ({0, 1, 2}, None)


@pytest.mark.parametrize(("percent", "failing"), [(0, 20), (75, 9)])
def test_the_shards_share_the_work_if_the_rule_is_off_or_most_tenants_are_well(percent, failing):
    sharding = Sharding(3, AlertSettings(widespread_percent=percent), Checkpoints(1))
    assert hand_on(sharding, batch("S") + batch("F", failing)) == ({0, 1, 2}, None)
