"""python -m tests.simulation FIRST_SEED [LAST_SEED]

With one seed it prints that run's trace. With several it uses every core.
"""

import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.redis_host import Server
from tests.simulation.run import simulate
from tests.support.seeds import read_seeds

_SEEDS_PER_SERVER = 25


def run_some(seeds):
    results = []
    with Server() as server:
        for seed in seeds:
            began = time.monotonic()
            outcome = simulate(seed, server)._replace(trace=[])
            results.append((outcome, time.monotonic() - began))
    return results


def run_many(seeds):
    groups = [seeds[n : n + _SEEDS_PER_SERVER] for n in range(0, len(seeds), _SEEDS_PER_SERVER)]
    outcomes = []
    seconds = []
    with ProcessPoolExecutor() as pool:
        for results in pool.map(run_some, groups):
            for outcome, took in results:
                outcomes.append(outcome)
                seconds.append(took)
                if outcome.failure:
                    print(outcome.report(), flush=True)
            if len(outcomes) % 500 == 0:
                print(f"{len(outcomes):,} seeds so far", flush=True)
    failed = [outcome.seed for outcome in outcomes if outcome.failure]
    faults = sum(outcome.faults for outcome in outcomes)
    entries = sum(outcome.entries for outcome in outcomes)
    print(
        f"{len(seeds) - len(failed):,} of {len(seeds):,} seeds passed, with {faults:,} faults and "
        f"{entries:,} entries; the median seed took {statistics.median(seconds):.2f} s; "
        f"failed: {failed}"
    )
    return bool(failed)


def run_one(seed):
    with Server() as server:
        outcome = simulate(seed, server)
    print(*outcome.trace, outcome.report() if outcome.failure else f"seed {seed} passed", sep="\n")
    return bool(outcome.failure)


if __name__ == "__main__":
    first, last = read_seeds("make simulate")
    sys.exit(run_one(first) if last is None else run_many(range(first, last + 1)))
