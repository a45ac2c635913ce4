"""What it costs to shrink a SQLite file. The case yields its lines of the report."""

import shutil
import tempfile
import time
from pathlib import Path

from pipeline.store.types import store_at
from tests.bench.stores import fill
from tests.support.entries import YESTERDAY_MS

_RELEASED = Path(__file__).parents[1] / "released/614a3e9/logs.sqlite"


def _megabytes(folder):
    return sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6


def _expire(writer, before_us):
    """Steps as the batcher does. Returns each step's seconds, for which a save would wait."""
    steps = []
    has_more = True
    while has_more:
        began = time.monotonic()
        deleted = writer.delete_before(before_us, 500)
        shrinking = writer.shrink()
        assert not shrinking.obstacle, shrinking.obstacle
        has_more = deleted == 500 or shrinking.has_more
        steps.append(time.monotonic() - began)
    return sorted(steps)


def shrinking():
    for count in (100_000, 1_000_000):
        for kind in ("new", "released"):
            with tempfile.TemporaryDirectory() as folder:
                url = f"sqlite:///{folder}/logs.sqlite"
                if kind == "released":
                    shutil.copy(_RELEASED, folder)
                    writer = store_at(url).open_writer()
                    writer.delete_before(2**62, 1000)
                    writer.close()
                _, writer = fill(url, count)
                before = _megabytes(folder)
                began = time.process_time()
                steps = _expire(writer, (YESTERDAY_MS + count * 7 // 10) * 1000)
                cpu = time.process_time() - began
                after = _megabytes(folder)
                writer.close()
            yield (
                f"70 % of {count:,} rows expire in a {kind} file: {before:,.0f} MB to "
                f"{after:,.0f}, {cpu:.1f} s of CPU; a step takes "
                f"{steps[len(steps) // 2] * 1000:.0f} ms, and at most {steps[-1] * 1000:.0f}"
            )
