"""Runs one seed."""

import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from tests.simulation.checks import Checks
from tests.simulation.world import World

# The disk buffers are real SQLite files. In memory, their syncs cost nothing.
_FAST_FOLDER = "/dev/shm" if Path("/dev/shm").is_dir() else None


class Outcome(NamedTuple):
    seed: int
    trace: list[str]
    faults: int
    entries: int
    failure: str

    def report(self):
        repeat = f"Repeat it, with its trace: make simulate SEED={self.seed}"
        return f"seed {self.seed} FAILED\n{self.failure}{repeat}"


def simulate(seed, server):
    failure = ""
    with tempfile.TemporaryDirectory(prefix="logmq-simulation-", dir=_FAST_FOLDER) as folder:
        world = World(seed, server, Path(folder))
        try:
            with mock.patch("time.sleep", side_effect=AssertionError("a wait by the real clock")):
                world.run()
            Checks(world).run()
        except Exception:
            failure = traceback.format_exc(limit=-3)
    scenario = world.scenario
    return Outcome(
        seed, world.scheduler.trace, len(scenario.faults), len(scenario.attempts), failure
    )
