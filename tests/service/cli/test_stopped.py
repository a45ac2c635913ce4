"""Commands while a node with a private Redis is stopped."""

import contextlib
import json
import os
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.support.entries import CREDENTIAL, make, ndjson, successes
from tests.support.programs import need
from tests.support.servers import spawn
from tests.support.service import LOGMQ, Service, is_running
from tests.support.waiting import eventually

MANY = 1500  # Their alerts, as JSON, are more than a pipe holds.


@pytest.fixture(scope="module")
def left_by_a_run(tmp_path_factory):
    need("redis-server")
    service = Service(tmp_path_factory.mktemp("run"), alerts={"consecutive_failures": 1})
    failures = ndjson(make(n, to=f"des-{n}") for n in range(MANY))
    service.command("run", "--input", "-", "--drain", stdin=failures)
    return service.folder / "state"


@pytest.fixture
def stopped(own, tmp_path, left_by_a_run):
    """Its folder's path is too long for a socket's address."""
    service = own(Service(tmp_path, state_dir="s" * 120, alerts={"consecutive_failures": 1}))
    service.state = shutil.copytree(left_by_a_run, tmp_path / ("s" * 120))
    return service


@contextlib.contextmanager
def at_work(service, *words):
    """Yields a command that nobody reads from or writes to, and the pid of its redis-server."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with spawn([*LOGMQ, *words], env=service.env, **pipes) as command:
        try:
            (server,) = eventually(lambda: psutil.Process(command.pid).children())
            yield command, server.pid
        finally:
            command.kill()


def test_commands_read_and_change_what_the_next_run_finds(stopped):
    stopped.command("destinations", "enable", "acme", "des-7")
    stopped.command("silence", "add", "--tenant", "acme", "--for", "1h")
    stopped.command("publish", "-", stdin=ndjson([make("late", tenant="leaver")]))
    assert stopped.json("trace", "7")[0]["state"] == "acked"
    assert stopped.json("tenants", "erase", "leaver", "--yes")[0]["waiting_entries"] == 1
    files = [path for path in (stopped.state / "redis").rglob("*") if path.is_file()]
    assert files and not any(CREDENTIAL.encode() in path.read_bytes() for path in files)
    stopped.start()
    assert len(stopped.streaks()) == MANY - 1 and len(stopped.json("silence", "list")) == 1


def test_a_suspended_pager_holds_up_neither_a_command_nor_the_node(stopped):
    with at_work(stopped, "alerts", "--json") as (paged, server):
        first = paged.stdout.readline()
        assert stopped.json("status")[0]["backlog"] == 0 and not is_running(server)
        paged.send_signal(signal.SIGSTOP)
        stopped.start()
        paged.send_signal(signal.SIGCONT)
        ids = [json.loads(line)["id"] for line in [first, *paged.stdout]]
        assert paged.wait() == 0 and len(ids) == len(set(ids)) == MANY


def test_commands_at_once_and_a_starting_node_lose_and_repeat_nothing(stopped, tmp_path):
    commands = []
    for n in range(3):
        (file := tmp_path / f"in{n}").write_bytes(ndjson(successes(3000, start=(n + 1) * 10**4)))
        commands.append(spawn([*LOGMQ, "publish", file], env=stopped.env))
    eventually(lambda: (stopped.state / "redis/command.sock").exists(), pause=0.001)
    stopped.start()
    assert [command.wait() for command in commands] == [0, 0, 0]
    eventually(lambda: stopped.saved() == MANY + 9000)
    eventually(lambda: stopped.report().total("entries_read") == 9000)


def test_a_command_that_is_ended_leaves_no_server_and_loses_nothing(stopped):
    for number in (signal.SIGINT, signal.SIGKILL):
        with at_work(stopped, "alerts", "--json") as (command, server):
            command.stdout.readline()
            command.send_signal(number)
            command.stdout.read()
            eventually(lambda server=server: not is_running(server))
    assert len(stopped.start().streaks()) == MANY


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give the folder to another user")
def test_root_leaves_every_file_to_the_folders_owner(stopped):
    (stopped.state / "lock").unlink()
    subprocess.run(["chown", "-R", "65534:65534", stopped.state], check=True)
    stopped.command("tenants", "erase", "acme", "--yes")
    assert stopped.json("alerts") == [] and (stopped.state / "lock").exists()
    assert {path.lstat().st_uid for path in stopped.state.rglob("*")} == {65534}
