"""Saving the private Redis's data after its folder was removed."""

import os
import shutil
import signal
from pathlib import Path

import pytest
import redis

from pipeline.errors import OutageError
from pipeline.settings.schema import Settings
from procs.runtime.state_dir import StateDir
from procs.supervisor import redis_files
from procs.supervisor.private_redis import PrivateRedis, start_server
from tests.support.programs import need
from tests.support.waiting import eventually


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "r").mkdir()
    return tmp_path / "r"


@pytest.fixture
def start(folder, tmp_path):
    """Returns a new server, a client of it, and the descriptor of its socket file."""
    need("redis-server")
    started = []

    def start():
        with (tmp_path / "log").open("wb") as log:
            server = start_server(Settings(), folder, Path("s"), log)
        started.append(server)
        fd = eventually(lambda: redis_files.open_socket_file(folder / "s"))
        return server, redis.Redis(unix_socket_path=f"/proc/self/fd/{fd}"), fd

    yield start
    for server in started:
        server.kill()
        server.wait()


def restore(folder, fd, max_silence=10):
    shutil.rmtree(folder)
    redis_files.restore_from_server(folder, Path(need("redis-cli")), fd, max_silence)


def test_the_next_server_starts_from_the_snapshot(folder, start):
    server, client, fd = start()
    values = {f"key {n}": os.urandom(100_000) for n in range(30)}
    client.mset(values)
    restore(folder, fd)
    server.kill()
    _, client, _ = start()
    assert client.mget(list(values)) == list(values.values())


def test_a_server_that_hangs_is_given_up_on(folder, start):
    server, _, fd = start()
    server.send_signal(signal.SIGSTOP)
    with pytest.raises(OSError, match="sent nothing"):
        restore(folder, fd, max_silence=0.2)


def test_a_server_that_died_gives_no_snapshot_and_its_socket_is_not_held(folder, start):
    server, _, fd = start()
    server.kill()
    server.wait()
    assert (folder / "s").exists() and redis_files.open_socket_file(folder / "s") is None
    with pytest.raises(OSError, match="redis-cli failed: Could not connect"):
        restore(folder, fd)
    assert not (folder / "appendonly.aof").exists()


def test_a_node_without_redis_cli_is_told_before_it_takes_entries(tmp_path, monkeypatch):
    (tmp_path / "redis-server").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    settings = Settings(state_dir=str(tmp_path))
    with pytest.raises(OutageError, match="redis-cli is not on PATH; install it"):
        PrivateRedis(settings, StateDir(settings))


def test_valkeys_programs_serve_where_there_is_no_redis(tmp_path, monkeypatch):
    (tmp_path / "valkey-server").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    settings = Settings(state_dir=str(tmp_path))
    with pytest.raises(OutageError, match="valkey-cli is not on PATH"):
        PrivateRedis(settings, StateDir(settings))
