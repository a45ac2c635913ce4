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
