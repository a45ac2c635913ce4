import itertools
import os
import re
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from tests.simulation.bugs import BUGS, plant
from tests.simulation.redis_host import Server
from tests.simulation.run import simulate
from tests.simulation.scenario import Scenario

SEEDS_PER_TEST = 25


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        yield server


@pytest.mark.parametrize("first", range(1, 101, SEEDS_PER_TEST))
def test_seeds(server, first):
    for seed in range(first, first + SEEDS_PER_TEST):
        outcome = simulate(seed, server)
        assert not outcome.failure, outcome.report()


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(server, monkeypatch, name):
    bug = BUGS[name]
    plant(bug, monkeypatch)
    seeds = (seed for seed in itertools.count(1) if bug.suits(Scenario(Random(seed))))
    failures = (simulate(seed, server).failure for seed in itertools.islice(seeds, 100))
    assert any(re.search(f"AssertionError: .*({bug.symptom})", failure) for failure in failures)


@pytest.mark.parametrize("seed", [2, 69])
def test_a_seed_gives_the_same_trace_in_any_process(seed):
    def trace(hash_seed):
        command = [sys.executable, "-m", "tests.simulation", str(seed)]
        env = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output(command, env=env, cwd=Path(__file__).parents[2])

    first = trace("1")
    assert first.count(b"\n") > 500 and first == trace("2")
