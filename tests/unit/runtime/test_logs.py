import json
import select
import time

from procs.runtime.logs import Summariser, make_logger


def lines(capfd):
    return capfd.readouterr().out.splitlines()


def test_a_huge_line_is_cut_to_one_atomic_write(capfd):
    try:
        raise ValueError("é" * 50_000 + " the end")
    except ValueError:
        make_logger("shard", "info").error("crashed", exc_info=True, other="x" * 9000)
    (line,) = lines(capfd)
    fields = json.loads(line)
    assert len(line.encode()) < select.PIPE_BUF and fields["role"] == "shard"
    assert fields["exception"].startswith("Traceback") and fields["exception"].endswith("the end")


def test_repeats_are_summarised_with_an_exact_count(capfd):
    repeats = Summariser(make_logger("delivery", "info"))
    for period in (1, 2):
        for _ in range(1000):
            repeats.warning("send_failed", 2, sink="ops")
        repeats.flush(time.monotonic() + 1000 * period)
    counts = [json.loads(line)["count"] for line in lines(capfd)]
    assert counts == [2, 2, 2, 1994, 2000]
