import contextlib

import pytest

from tests.systemd.image import source_disk, system_disk
from tests.systemd.machine import Machine


@pytest.fixture(scope="session")
def disks(tmp_path_factory):
    return system_disk(), source_disk(tmp_path_factory.mktemp("disk"))


@pytest.fixture(scope="module")
def machine(tmp_path_factory, disks):
    with contextlib.closing(Machine(tmp_path_factory.mktemp("machine"), *disks)) as booted:
        yield booted
