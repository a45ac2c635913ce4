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


def test_concurrency_is_divided_exactly_and_fits_the_file_limit(read):
    plan = make_plan(read("[procs]\ndelivery = 4\n" + SINK + "concurrency = 7"), HOST)
    assert [plan.limits(plan.sinks["ops"], n).requests for n in range(4)] == [2, 2, 2, 1]
    assert make_plan(read(SINK), Host(2, 1024)).sinks["ops"].concurrency == 896
