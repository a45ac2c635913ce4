import pytest

from pipeline.settings import advice
from pipeline.settings.sizing import Host, make_plan

SINK = '[[sinks]]\nname = "ops"\nurl = "https://ops.example/in"\n'

HOST = Host(cores=2, open_files=65536)


@pytest.mark.parametrize(
    "extra", ["", "batch_lines = 1000", "batch_lines = 100\nconcurrency = 900"]
)
def test_derived_sizes_limit_nothing(read, extra):
    settings = read(SINK + extra)
    assert not any(limit.lift_to for limit in advice.limits(settings, make_plan(settings, HOST)))


@pytest.mark.parametrize(
    ("text", "stage", "what", "value", "setting"),
    [
        ("[flow]\nwindow = @\n", "batcher", "batch", 40, "flow.window"),
        (
            "[flow]\nwindow = @\n" + SINK + "batch_lines = 500",
            "sink ops",
            "batch",
            20,
            "flow.window",
        ),
        (SINK + "concurrency = @", "sink ops", "rate", 800, "concurrency"),
    ],
)
def test_advice_names_the_limit_and_a_value_that_lifts_it(read, text, stage, what, value, setting):
    def limit_at(number):
        settings = read(text.replace("@", str(number)))
        found = advice.limits(settings, make_plan(settings, HOST))
        return next(limit for limit in found if (limit.stage, limit.what) == (stage, what))

    limit = limit_at(40)
    assert (limit.value, limit.setting) == (value, setting)
    assert limit_at(limit.lift_to).lift_to is None


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        (SINK, "(batch.idle_timeout); with neither set, also once the store is free"),
        ("[batch]\ntimeout = 2", "(batch.timeout), or at a pause of 0.01 s (batch.idle_timeout)"),
        ("[batch]\ntimeout = 2\nidle_timeout = 0", "batcher: 2 s after it began (batch.timeout)"),
        (SINK + "batch_lines = 9", "sink ops: 0.05 s after it began (batch_timeout)"),
        (
            SINK + "batch_lines = 9\nbatch_idle_timeout = 1",
            "(batch_timeout), which always comes before a pause of 1 s (batch_idle_timeout)",
        ),
    ],
)
def test_advice_says_when_a_batch_goes_with_the_defaults_that_take_part(read, text, ending):
    settings = read(text)
    assert advice.waits(settings, make_plan(settings, HOST))[-1].endswith(ending)
