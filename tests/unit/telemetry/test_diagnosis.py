import pytest

from pipeline.sinks.http.settings import HttpSettings
from pipeline.telemetry.diagnosis import diagnose
from pipeline.telemetry.model import (
    COUNTERS,
    Depth,
    NodeReport,
    ProcessReport,
    SinkReport,
    WindowState,
)


def report(*, backlog=9000, sink=(), busy=None, store=0.0, outages=(), window=8000):
    roles = ("batcher", "shard", "delivery", "collector")
    processes = [ProcessReport(role, 0, 1, 0.95 if role == busy else 0.1) for role in roles]
    fields = {"name": "ops", "client": "curl", "when_full": "defer", "concurrency": 10, "share": 99}
    return NodeReport(
        "n", 1, "0", "ready", 1, 8, 1000, processes,
        WindowState(window if backlog else 0, window, 0, 10**6, bool(backlog)),
        Depth(backlog=backlog), [SinkReport(**fields | dict(sink))], dict(outages), [],
        dict.fromkeys(COUNTERS, 0) | {"store_busy_seconds": store},
        {"ops": HttpSettings("ops", client=dict(sink).get("client", "curl")).sizing()},
    )  # fmt: skip


@pytest.mark.parametrize(
    ("state", "cause", "setting"),
    [
        ({"backlog": 0, "store": 1}, "none", None),
        ({"outages": {"store": "locked"}, "busy": "shard"}, "store", None),
        ({"store": 0.99}, "store", "batch.size"),
        ({"busy": "shard"}, "shards", "procs.shards"),
        ({"busy": "delivery"}, "delivery", "procs.delivery"),
        ({"window": 50, "store": 0.99}, "window", "flow.window"),
        ({}, "window", "flow.window"),
        ({"sink": {"saturated": True, "requests": 10}}, "sink ops", "concurrency"),
        ({"sink": {"behind": True, "requests": 9, "sending": 99}}, "sink ops", "flow.window"),
        (
            {"sink": {"behind": True, "client": "requests"}, "busy": "delivery"},
            "sink ops",
            "client",
        ),
        ({"sink": {"buffer_full": True}}, "sink ops", "buffer_bytes"),
        ({"sink": {"behind": True, "circuit_open": True}, "backlog": 0}, "sink ops", None),
    ],
)
def test_the_bottleneck_and_its_setting(state, cause, setting):
    found = diagnose(report(**state))
    assert (found.cause, found.setting) == (cause, setting)


def test_only_an_outage_that_will_pass_is_called_one_to_wait_for():
    down = report(outages={"store": "damaged; restore it"})
    assert diagnose(down).words.endswith("waits and loses nothing")
    down.needs_person = ["store"]
    assert diagnose(down).words == "damaged; restore it"


def test_a_failing_sink_is_named_before_one_that_only_has_retries():
    state = report(backlog=0, sink={"parked": 3})
    state.sinks += report(sink={"name": "mail", "is_failing": True}).sinks
    assert diagnose(state).cause == "sink mail"
