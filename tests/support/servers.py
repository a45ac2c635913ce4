"""Real Redis and PostgreSQL servers on loopback, which die with the process that made them."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import psutil
import psycopg
import redis

from procs.runtime.child import die_with
from tests.support.entries import to_bytes
from tests.support.programs import need
from tests.support.waiting import accepts, eventually, spare_port


def spawn(command, **options):
    options.setdefault("stdout", subprocess.DEVNULL)
    arguments = [str(word) for word in command]
    return subprocess.Popen(arguments, preexec_fn=partial(die_with, os.getpid()), **options)


@contextlib.contextmanager
def run_syslog_ng(folder, source, destination):
    path = (
        f"log {{ source {{ {source}; }}; destination {{ {destination}; }}; flags(flow-control); }};"
    )
    (folder / "syslog.conf").write_text(f"@version: current\n{path}\n")
    files = {"cfgfile": "conf", "persist-file": "persist", "pidfile": "pid", "control": "ctl"}
    flags = [f"--{flag}={folder}/syslog.{suffix}" for flag, suffix in files.items()]
    program = need("syslog-ng")
    process = spawn([program, "--foreground", "--no-caps", *flags], stderr=subprocess.DEVNULL)
    try:
        yield
    finally:
        process.kill()
        process.wait()


class RedisServer:
    def __init__(self, *config, durable=False, sentinel=False):
        self.port = spare_port()
        self.folder = Path(tempfile.mkdtemp(prefix="logmq-redis-"))
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, protocol=2, socket_timeout=20)
        lines = [f"port {self.port}", "bind 127.0.0.1", f"dir {self.folder}", *config]
        if not sentinel:
            lines += ['save ""', "repl-diskless-sync-delay 0"]
        if durable:
            lines += ["appendonly yes", "appendfsync always"]
        (self.folder / "conf").write_text("\n".join(lines) + "\n")
        self._command = [need("redis-server"), self.folder / "conf", *(["--sentinel"] * sentinel)]
        self.start()

    def start(self):
        self.process = spawn(self._command)
        eventually(self._answers)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        self.client.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def new_replica(self):
        replica = RedisServer(f"replicaof 127.0.0.1 {self.port}")
        eventually(lambda: replica.client.info()["master_link_status"] == "up")
        # The primary lists the replica only once that has acknowledged the copy.
        port = str(replica.port).encode()
        eventually(lambda: any(port in row for row in self.client.role()[2]))
        return replica

    def await_replica(self, replica):
        """Returns once it has all that this server had."""
        offset = self.client.info()["master_repl_offset"]
        eventually(lambda: replica.client.info()["slave_repl_offset"] >= offset)

    def publish(self, entries, stream="logmq"):
        ids = []
        with self.client.pipeline(transaction=False) as pipe:
            for count, entry in enumerate(entries, start=1):
                pipe.xadd(stream, {"body": to_bytes(entry)})
                if count % 2000 == 0:
                    ids += pipe.execute()
            return ids + pipe.execute()

    def length(self):
        return self.client.xlen("logmq")

    def pending(self):
        with contextlib.suppress(redis.ResponseError):
            return self.client.xpending("logmq", "logmq")["pending"]
        return 0

    def dead_reasons(self):
        return [fields[b"reason"].decode() for _, fields in self.client.xrange("logmq:dead")]

    def await_empty(self, timeout=60):
        """An entry leaves the stream only when it is acked or dead-lettered."""
        eventually(lambda: self.length() == 0 and self.pending() == 0, timeout)

    def _answers(self):
        with contextlib.suppress(redis.ConnectionError):
            return self.client.ping()
        return False


class Failover:
    """A primary, a replica and a sentinel."""

    def __init__(self, primary):
        self.primary = primary
        self.replica = primary.new_replica()
        self.sentinel = RedisServer(
            f"sentinel monitor queue 127.0.0.1 {primary.port} 1",
            "sentinel down-after-milliseconds queue 500",
            "sentinel failover-timeout queue 2000",
            sentinel=True,
        )
        eventually(self._sees_replica)
        self.url = f"redis+sentinel://127.0.0.1:{spare_port()},127.0.0.1:{self.sentinel.port}/queue"

    def replicate(self):
        self.primary.await_replica(self.replica)

    def fail(self):
        self.primary.kill()
        return self._promoted()

    def fail_over_as_planned(self):
        self.replicate()
        return self.announce()

    def announce(self):
        """Starts a planned failover, whatever the replica has."""
        self.sentinel.client.sentinel_failover("queue")
        return self._promoted()

    def _promoted(self):
        eventually(
            lambda: self.sentinel.client.sentinel_master("queue")["port"] == self.replica.port
        )
        self.replica.client.connection_pool.disconnect()  # The promotion has cut them off.
        return self.replica

    def close(self):
        self.sentinel.close()
        self.replica.close()

    def _sees_replica(self):
        replicas = self.sentinel.client.sentinel_slaves("queue")
        return replicas and replicas[0]["master-link-status"] == "ok"


class PostgresServer:
    PASSWORD = "pg-pass-0451"

    def __init__(self):
        self._bin = Path(need("initdb")).resolve().parent
        self._databases = 0
        self.port = spare_port()
        self.folder = Path(tempfile.mkdtemp(prefix="logmq-pg-"))
        self.as_user = {"cwd": self.folder, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL will not run as root.
            self.as_user["user"] = "nobody"
            shutil.chown(self.folder, "nobody")
        (self.folder / "password").write_text(self.PASSWORD)
        options = "-D data -U logmq --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
        assert spawn([self._bin / "initdb", *options.split()], **self.as_user).wait() == 0
        self.start()

    def url(self, database="postgres"):
        return f"postgresql://logmq:{self.PASSWORD}@127.0.0.1:{self.port}/{database}"

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        self.process = spawn([self._bin / "postgres", *options], **self.as_user)
        eventually(self._answers)

    def crash(self):
        self.process.send_signal(signal.SIGQUIT)  # no checkpoint, as after a power cut
        self.process.wait()

    def signal_all(self, number):
        main = psutil.Process(self.process.pid)
        for process in (main, *main.children()):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def new_database(self):
        self._databases += 1
        with psycopg.connect(self.url(), autocommit=True) as db:
            db.execute(f"CREATE DATABASE db{self._databases}")
        return self.url(f"db{self._databases}")

    def close(self):
        self.crash()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _answers(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True
        return False


class PgBouncer:
    """A transaction pooler with one connection to each database."""

    def __init__(self, postgres):
        program = need("pgbouncer")
        self.port = spare_port()
        config = postgres.folder / f"pgbouncer-{self.port}.ini"
        (postgres.folder / "users").write_text(f'"logmq" "{postgres.PASSWORD}"\n')
        config.write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_file = users\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        self.process = spawn([program, config], **postgres.as_user)
        eventually(lambda: accepts(self.port))

    def close(self):
        self.process.kill()
        self.process.wait()
