"""python -m tests.chaos FIRST_SEED LAST_SEED"""

import contextlib
import sys
import traceback

from tests.chaos.run import play
from tests.chaos.world import SharedServers
from tests.support.clickhouse import ClickHouseServer
from tests.support.pubsub import PubSubServer
from tests.support.queues import RabbitServer, SqsServer
from tests.support.seeds import read_seeds
from tests.support.servers import PostgresServer


def main(first, last):
    failed = []
    faults = 0
    entries = 0
    kinds = {"postgres": PostgresServer, "rabbit": RabbitServer, "sqs": SqsServer}
    kinds["clickhouse"] = ClickHouseServer
    kinds["pubsub"] = PubSubServer
    with contextlib.ExitStack() as stack:
        shared = SharedServers(lambda name: stack.enter_context(contextlib.closing(kinds[name]())))
        for seed in range(first, last + 1):
            try:
                counts = play(seed, shared)
            except Exception:
                traceback.print_exc()
                failed.append(seed)
                print(f"seed {seed} FAILED; repeat it with: make chaos SEED={seed}", flush=True)
            else:
                faults = faults + counts[0]
                entries = entries + counts[1]
                print(f"seed {seed}: {counts[0]} faults, {counts[1]} entries", flush=True)
    passed = last - first + 1 - len(failed)
    print(f"{passed} seeds passed, with {faults} faults and {entries} entries; failed: {failed}")
    return bool(failed)


sys.exit(main(*read_seeds("make chaos")))
