from pipeline.settings import reload

SINK = '[[sinks]]\nname = "ops"\nurl = "https://ops.example/in"\n'


def test_a_reload_holds_back_what_needs_a_restart(read):
    running = read("")
    wanted = read('[broker]\nstream = "other"\nmax_deliveries = 3\n' + SINK)
    merged, held_back = reload.merge(running, wanted)
    assert held_back == ["broker.stream"]
    assert (merged.broker.stream, merged.broker.max_deliveries, len(merged.sinks)) == (
        "logmq",
        3,
        1,
    )
