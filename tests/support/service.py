"""A real `logmq run`, and the other commands with the same settings."""

import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import tomli_w

from pipeline.settings.load import load
from pipeline.store.interface import Query
from procs.runtime import status_socket
from procs.runtime.state_dir import StateDir
from tests.support.servers import spawn
from tests.support.waiting import eventually

LOGMQ = [str(Path(sys.executable).with_name("logmq"))]
MANY_TRIES = {"max_deliveries": 10**6}
_NOT_INHERITED = ("LOGMQ", "LOG_", "AWS_", "REDIS_", "RABBITMQ_", "POSTGRES_", "GCP_", "CONFIG")


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class Service:
    def __init__(self, folder, **settings):
        self.folder = Path(folder)
        self.table = {"state_dir": "state"}
        self.process = None
        self.folder.mkdir(parents=True, exist_ok=True)
        self.config = self.folder / "logmq.toml"
        self.log_file = self.folder / "out.log"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        self.env["AWS_EC2_METADATA_DISABLED"] = "true"
        self.env["LOGMQ_CONFIG"] = str(self.config)
        self.log_file.touch()
        self.set(**settings)

    def set(self, **settings):
        self.table |= settings
        self.config.write_text(tomli_w.dumps(self.table))

    @property
    def settings(self):
        return load(self.config, {}, serving=False)

    def start(self, *, patch=None, wrapper=(), flags=()):
        """`patch` is Python to run first. The children are forked, so they inherit its effects."""
        program = LOGMQ
        if patch:
            program = [sys.executable, "-c", f"{patch}\nfrom procs.cli.main import main\nmain()"]
        before = len(self.logged("ready"))
        with self.log_file.open("ab") as out:
            words = [*wrapper, *program, "run", *flags]
            self.process = spawn(words, env=self.env, stdout=out, stderr=out, process_group=0)
        eventually(lambda: self.process.poll() is not None or len(self.logged("ready")) > before)
        assert self.process.poll() is None, self.log_file.read_text()
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(90) == 0
        assert not self.logged("crashed")

    def reload(self, **settings):
        self.set(**settings)
        before = len(self.logged("reloaded"))
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: len(self.logged("reloaded")) > before)

    def signal_all(self, number):
        os.killpg(self.process.pid, number)

    def close(self):
        """Kills it, with no warning."""
        if self.process and self.process.poll() is None:
            pids = [process.pid for process in self.processes()]
            self.signal_all(signal.SIGKILL)
            self.process.wait()
            eventually(lambda: not any(map(is_running, pids)))

    def processes(self):
        supervisor = psutil.Process(self.process.pid)
        return [supervisor, *supervisor.children()]

    def logged(self, event=None):
        lines = [line for line in self.log_file.read_bytes().split(b"\n")[:-1] if line[:1] == b"{"]
        return [line for line in map(json.loads, lines) if event in (None, line["event"])]

    def report(self, settings=None):
        return status_socket.ask(StateDir(settings or self.settings))

    def pids(self, role):
        return [process.pid for process in self.report().processes if process.role == role]

    def limit_file_size(self, role, size):
        """Writes past `size` fail, as they do on a full disk."""
        limit = resource.RLIM_INFINITY if size is None else size
        resource.prlimit(self.pids(role)[0], resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))

    def saved(self):
        with contextlib.closing(self.settings.mode.store.open_reader()) as store:
            return store.count(Query())

    def command(self, *words, code=0, stdin=b""):
        """Returns what it printed: stdout on success, else stderr."""
        done = subprocess.run(
            [*LOGMQ, *map(str, words)], env=self.env, input=stdin, capture_output=True, timeout=90
        )
        assert done.returncode == code, done.stdout + done.stderr
        assert b"Traceback" not in done.stderr
        return (done.stderr if code else done.stdout).decode(errors="replace")

    def json(self, *words):
        return list(map(json.loads, self.command(*words, "--json").split("\n")[:-1]))

    def streaks(self):
        rows = self.json("destinations", "list")
        return {row["destination_id"]: row["failures"] for row in rows if row["failures"]}


def http(sink, name="ops", **settings):
    return {"name": name, "url": sink.url, **settings}
