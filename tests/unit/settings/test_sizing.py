import pytest

from pipeline.settings.sizing import Host, make_plan

SINK = '[[sinks]]\nname = "ops"\nurl = "https://ops.example/in"\n'

HOST = Host(cores=2, open_files=65536)


def test_everything_follows_from_the_batch_size(read):
    plan = make_plan(read(SINK), HOST)
    assert (plan.shards, plan.delivery, plan.window, plan.sinks["ops"].concurrency) == (
        1,
        1,
        8000,
        1000,
    )
    plan = make_plan(read(SINK, LOG_BATCH_SIZE="4000"), Host(16, 65536))
    assert (plan.shards, plan.delivery, plan.window, plan.sinks["ops"].concurrency) == (
        2,
        8,
        32000,
        4000,
    )


@pytest.mark.parametrize(
    ("more", "window"),
    [
        ("", 16000),
        ('when_full = "block"', 16000),
        ('buffer = "disk"', 16000),
        ('when_full = "drop"', 8000),
        ('buffer = "disk"\nbuffer_reliable = false', 8000),
        (SINK.replace("ops", "single"), 8000),
    ],
)
def test_the_window_is_wider_if_all_sinks_take_batches_and_lose_nothing(read, more, window):
    assert make_plan(read(f"{SINK}batch_lines = 20\n{more}"), HOST).window == window


def test_concurrency_is_divided_exactly_and_fits_the_file_limit(read):
    plan = make_plan(read("[procs]\ndelivery = 4\n" + SINK + "concurrency = 7"), HOST)
    assert [plan.limits(plan.sinks["ops"], n).requests for n in range(4)] == [2, 2, 2, 1]
    assert make_plan(read(SINK), Host(2, 1024)).sinks["ops"].concurrency == 896


@pytest.mark.parametrize(
    ("key", "copies"),
    [("", 1), ('redact = ["data"]', 1), ('redact = ["data.{}"]', 4), ('when_full = "block"', 4)],
)
def test_the_window_counts_the_copies_that_sinks_cannot_share(read, key, copies):
    sinks = "".join(SINK.replace('"ops"', f'"s{n}"') + key.format(n) + "\n" for n in range(4))
    plan = make_plan(read(sinks), HOST)
    assert plan.entry_bytes * copies == plan.window_bytes
