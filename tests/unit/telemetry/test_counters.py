import pytest

from pipeline.settings.schema import Settings
from pipeline.settings.sizing import Host, make_plan
from pipeline.sinks.http.settings import HttpSettings
from pipeline.telemetry.counters import Counters

PLAN = make_plan(Settings(sinks=(HttpSettings("ops"),)), Host(2, 9999))


def states(*counts, parked):
    """Just after these counts, and a minute later."""
    counters = Counters()
    counters.sample(0)
    for kind, *reason in counts:
        counters.add([((kind, "ops", *reason), 1)])
    seen = []
    for now in (1, 60):
        counters.sample(now)
        seen.append(counters.sinks(PLAN, [], {"ops": parked})[0].state)
    return seen


def test_a_sink_is_failing_between_its_retries_too():
    failed = ("sink_failed",)
    accepted = ("sink_accepted",)
    assert states(failed, parked=1) == ["failing", "failing"]
    assert states(failed, parked=0) == ["failing", "ok"]
    assert states(failed, accepted, parked=1) == ["retrying", "retrying"]
    assert states(accepted, failed, parked=1) == ["retrying", "failing"]


@pytest.mark.parametrize("kind", ["sink_dropped", "sink_deferred"])
def test_a_buffer_that_has_just_turned_events_away_is_full(kind):
    assert states((kind, "buffer_full"), parked=0) == ["buffer full", "ok"]
