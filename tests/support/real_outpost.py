"""A built Outpost with servers of its own. OUTPOST_BIN names `outpost`, with `outpost-server`
beside it.

Outpost listens on every interface, so all of this runs in a network namespace with only loopback.
"""

import contextlib
import ctypes
import fcntl
import itertools
import os
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest
import requests

from tests.support.clickhouse import ClickHouseServer
from tests.support.outpost import run_sql
from tests.support.pubsub import EMULATOR, PubSubQueue, PubSubServer
from tests.support.queues import RabbitQueue, RabbitServer
from tests.support.servers import PostgresServer, RedisServer, spawn
from tests.support.service import Service
from tests.support.waiting import accepts, eventually, spare_port

_NEW_NETWORK = 0x40000000
_SET_FLAGS = 0x8914
_UP = 1
_numbers = itertools.count()


def _folder():
    named = Path(os.environ.get("OUTPOST_BIN") or pytest.skip("OUTPOST_BIN is not set")).absolute()
    return named if named.is_dir() else named.parent


@contextlib.contextmanager
def _loopback_only():
    """For this thread, and what it starts."""
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as before:
        if libc.unshare(_NEW_NETWORK):
            pytest.skip("Outpost needs a network namespace; run this as root")
        try:
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH14x", b"lo", _UP))
            yield
        finally:
            libc.setns(before.fileno(), _NEW_NETWORK)


@contextlib.contextmanager
def outpost_servers(database=PostgresServer, broker=RabbitServer):
    """Yields a queue's server and a database server, for installations."""
    _folder()
    with (
        _loopback_only(),
        contextlib.closing(broker()) as queues,
        contextlib.closing(database()) as store,
    ):
        yield queues, store


class Installation(contextlib.ExitStack):
    """With a database, a Redis and queues that no other has."""

    def __init__(self, broker, store, **variables):
        super().__init__()
        name = f"outpost{next(_numbers)}"
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="logmq-outpost-")))
        self.redis = self.own(RedisServer())
        self.store = store
        self.is_on_clickhouse = isinstance(store, ClickHouseServer)
        self.database = store.new_database()
        self.is_on_pubsub = isinstance(broker, PubSubServer)
        self.queue = (PubSubQueue if self.is_on_pubsub else RabbitQueue)(broker, f"{name}-log")
        self.env = self._store_variables() | self._queue_variables(broker, f"{name}-delivery")
        self.env |= {
            "REDIS_PORT": self.redis.port,
            "AES_ENCRYPTION_SECRET": "secret",
            "API_KEY": "key",
            "DISABLE_TELEMETRY": "true",
            "LOG_LEVEL": "warn",
        }
        self.env |= variables
        self._session = self.enter_context(requests.Session())
        self._session.trust_env = False
        self._api_port = spare_port()
        self.url = f"http://127.0.0.1:{self._api_port}"
        assert self._run("outpost", "migrate", "apply", "--yes").wait() == 0, self.log()

    def own(self, thing):
        return self.enter_context(contextlib.closing(thing))

    def start(self, service, **variables):
        """One of Outpost's own: api, delivery or log."""
        port = self._api_port if service == "api" else spare_port()
        process = self._run("outpost-server", SERVICE=service, API_PORT=port, **variables)
        self.callback(process.wait)
        self.callback(process.kill)
        eventually(lambda: process.poll() is not None or accepts(port))
        assert process.poll() is None, self.log()
        return process

    def logmq(self, **settings):
        """Not yet started. It has the environment of the log service."""
        service = self.own(Service(self.folder / f"logmq{next(_numbers)}", **settings))
        own = {"SERVICE": "log", "API_PORT": spare_port(), "LOGMQ_OUTPOST__ENABLED": "true"}
        service.env |= {name: str(value) for name, value in (self.env | own).items()}
        return service

    def api(self, method, path, body=None):
        url = f"{self.url}/api/v1{path}"
        reply = self._session.request(
            method, url, json=body, headers={"Authorization": "Bearer key"}
        )
        assert reply.ok, reply.text
        return reply.json()

    def rows(self, table):
        """Each row of `events` or `attempts` once, in order."""
        if self.is_on_clickhouse:
            return self._sql(f"SELECT * FROM {self._named(table)} FINAL ORDER BY ALL")
        return self._sql(f"SELECT * FROM {table} ORDER BY time, id")

    def count(self, table="attempts"):
        if self.is_on_clickhouse:
            return self._sql(f"SELECT count() FROM {self._named(table)} FINAL")[0][0]
        return self._sql(f"SELECT count(*) FROM {table}")[0]["count"]

    def empty_tables(self):
        for table in ("events", "attempts"):
            self._sql(f"TRUNCATE TABLE {self._named(table)}")

    def _named(self, table):
        deployment = self.is_on_clickhouse and self.env.get("DEPLOYMENT_ID")
        return f"{deployment}_{table}" if deployment else table

    def _sql(self, statement):
        if self.is_on_clickhouse:
            return self.store.run(statement, self.database)
        return run_sql(self.database, statement)

    def _queue_variables(self, broker, delivery):
        log = self.queue.name
        if not self.is_on_pubsub:
            names = {"RABBITMQ_LOG_QUEUE": log, "RABBITMQ_DELIVERY_QUEUE": delivery}
            return names | {"RABBITMQ_SERVER_URL": broker.url}
        queues = {"LOG": log, "LOG_DLQ": self.queue.dead.name, "DELIVERY": delivery}
        kinds = ("TOPIC", "SUBSCRIPTION")
        names = {f"GCP_PUBSUB_{q}_{kind}": name for q, name in queues.items() for kind in kinds}
        return names | {"GCP_PUBSUB_PROJECT": "shop", EMULATOR: broker.address}

    def _store_variables(self):
        if not self.is_on_clickhouse:
            return {"POSTGRES_URL": f"{self.database}?sslmode=disable"}
        database = self.database.rpartition("/")[2]
        return {"CLICKHOUSE_ADDR": f"127.0.0.1:{self.store.port}", "CLICKHOUSE_DATABASE": database}

    def log(self):
        return (self.folder / "outpost.log").read_text()[-5000:]

    def _run(self, program, *words, **variables):
        env = {name: str(value) for name, value in (self.env | variables).items()}
        with (self.folder / "outpost.log").open("ab") as log:
            command = [_folder() / program, *words]
            return spawn(command, env=env, cwd=self.folder, stdout=log, stderr=subprocess.STDOUT)
