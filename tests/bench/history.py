"""What `rules try` and `logs --contains` cost. The case yields its lines of the report."""

import contextlib
import subprocess
import tempfile
import time

import psutil

from tests.bench.stores import fill
from tests.support.servers import PostgresServer
from tests.support.service import LOGMQ, Service


def _run(service, *words):
    """Returns the seconds that the command took, and its peak memory in MB, with its Redis."""
    began = time.monotonic()
    process = subprocess.Popen(
        [*LOGMQ, *words], env=service.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [me := psutil.Process(process.pid), *me.children()]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.02)
    assert process.returncode == 0
    return time.monotonic() - began, peak / 2**20


def past():
    with contextlib.closing(PostgresServer()) as postgres, tempfile.TemporaryDirectory() as folder:
        for count in (100_000, 1_000_000):
            urls = {
                "SQLite": f"sqlite:///{folder}/{count}.sqlite",
                "PostgreSQL": postgres.new_database(),
            }
            for kind, url in urls.items():
                fill(url, count)[1].close()
                alerts = {"consecutive_failures": 3, "auto_disable": True}
                service = Service(folder, store={"url": url}, alerts=alerts)
                seconds, memory = _run(service, "rules", "try", service.config)
                label = f"{kind}, {count:,} rows"
                yield f"{label}: rules try {count / seconds:,.0f} a second, {memory:.0f} MB"
                seconds, _ = _run(service, "logs", "--contains", "no such order")
                yield f"{label}: logs --contains {count / seconds:,.0f} a second"
