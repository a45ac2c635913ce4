"""python -m tests.bench [CASE...]"""

import os
import sys
from functools import partial
from pathlib import Path

import psutil

from tests.bench import (
    chart,
    console,
    history,
    outpost,
    paging,
    partitions,
    probes,
    questions,
    races,
    shrinking,
    stores,
)

CASES = {name: partial(races.race, name) for name in races.RACES} | {
    "durable": races.durable,
    "latency": probes.latency,
    "isolation": probes.isolation,
    "clients": races.clients,
    "batch-size": races.batch_size,
    "stores": stores.stores,
    "intake": probes.intake,
    "growth": races.growth,
    "deferred": probes.deferred,
    "order": probes.order,
    "partitions": partitions.partitions,
    "rules": questions.rules,
    "beside": questions.beside,
    "past": history.past,
    "pages": paging.pages,
    "shrinking": shrinking.shrinking,
}
# Each writes 12 GB.
ON_REQUEST = {
    f"{name}-{kind.lower()}": partial(case, kind)
    for name, case in (("search", questions.search), ("console", console.pages))
    for kind in ("SQLite", "PostgreSQL", "ClickHouse")
}
(CASES if os.environ.get("OUTPOST_BIN") else ON_REQUEST).update(
    {
        f"outpost-{case.__name__}": case
        for case in (outpost.backlog, outpost.clickhouse, outpost.latency, outpost.outage)
    }
)


def main(names):
    cases = CASES | ON_REQUEST
    if unknown := set(names) - cases.keys():
        sys.exit(f"no case {', '.join(unknown)}; there are {', '.join(cases)}")
    for name in names or CASES:
        before = psutil.cpu_times()
        for line in cases[name]():
            print(f"{name}: {line}", flush=True)
        after = psutil.cpu_times()
        print(f"{name}: steal {(after.steal - before.steal) / (sum(after) - sum(before)):.0%}")
    if races.results.keys() == races.RACES.keys():
        Path("docs/performance.svg").write_text(chart.draw(races.results))


main(sys.argv[1:])
