from dataclasses import replace
from random import Random

import pytest

from tests.chaos.run import play
from tests.chaos.scenario import draw
from tests.chaos.world import SharedServers

ACK_BEFORE_SENDING = """
from pipeline.stages.delivery.sender import Sender
from pipeline.flow.work import Outcome, Result
offer = Sender.offer
def ack_first(self, offered, now):
    self.outbox.ended.append((Result(Outcome.ACCEPTED), list(offered.fresh)))
    offer(self, offered, now)
Sender.offer = ack_first
"""


@pytest.fixture
def shared(request):
    return SharedServers(request.getfixturevalue)


@pytest.mark.parametrize("seed", range(1, 5))
def test_a_short_run(shared, seed):
    faults, entries = play(seed, shared)
    assert faults >= 4 and entries >= 500


def test_it_fails_when_the_ack_comes_before_the_send(shared):
    sink = {"name": "s", "topics": ["*"], "destinations": ["*"], "redact": [], "fallback": False}
    sink |= {"when_full": "defer", "buffer": "memory", "ordered": False}
    scenario = replace(
        draw(Random(1)),
        nodes=1,
        way_in="stream",
        redis="alone",
        sinks=[sink],
        faults=["sink_refuses", "pause_stage"] * 3,
    )
    with pytest.raises(AssertionError, match="s: lost"):
        play(1, shared, patch=ACK_BEFORE_SENDING, scenario=scenario)
