"""Asks the stream's primary whether its replicas have all that it has taken."""

import contextlib
import time

import redis

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script
from pipeline.errors import OutageError
from pipeline.flow.replicas import PATIENCE, Replicas

_TIMEOUT_MS = 100
_PAUSE = 0.02


class _Args(Fields):
    count: int


_NOTE = Script("note_replicas.lua", _Args, Fields)


def refused_commands(broker: Broker) -> list[str]:
    """It calls each, since a hosted Redis may refuse outside any ACL."""
    refused = []
    with broker.commands() as client:
        for command in (("role",), ("wait", 0, 1)):
            try:
                client.execute_command(*command)
            except redis.ResponseError:
                refused.append(command[0])
    return refused


def may_have_replicas(broker: Broker) -> bool:
    """For a Redis that refuses ROLE."""
    with broker.commands() as client, contextlib.suppress(redis.ResponseError):
        return broker.can_fail_over or bool(client.info("replication").get("connected_slaves"))
    return broker.can_fail_over


def await_replicas(broker: Broker) -> None:
    """For a command, straight after its one write."""
    Replication(broker).confirm()


class Replication:
    """Call its methods straight after a write, since WAIT covers only its own connection's.

    Where Redis will not say, every write counts as confirmed. Unless told, it asks if it will.
    """

    def __init__(self, broker: Broker, *, is_allowed: bool | None = None) -> None:
        self._broker = broker
        self._is_allowed = is_allowed
        self._primary = broker.primary
        self._noted = 0
        self.replicas: Replicas | None = None

    def has_caught_up(self) -> bool:
        """Whether each replica has confirmed, or has been awaited for long enough."""
        replicas = self._count(self._broker.connection)
        return replicas is not None and not replicas.are_awaited

    def confirm(self, *, needs_one: bool = True) -> None:
        """Waits for that. With `needs_one`, it fails if there are replicas and none confirms."""
        name = self._broker.name
        written_by = self._broker.connection
        give_up_at = time.monotonic() + PATIENCE
        while replicas := self._count(written_by):
            if not replicas.are_awaited:
                if replicas.confirmed or not (replicas.known and needs_one):
                    return
                if time.monotonic() > give_up_at:
                    raise OutageError(f"{name}: no replica confirms; see `INFO replication`")
            time.sleep(_PAUSE)
        raise OutageError(f"{name}: the connection changed before its replicas had confirmed")

    def _count(self, written_by: object) -> Replicas | None:
        """None if the write went to a server that may no longer be the primary."""
        broker = self._broker
        if self._is_allowed is None:
            self._is_allowed = not refused_commands(broker)
        if not self._is_allowed:
            return Replicas()
        with broker.commands() as client:
            role, _, online, *_ = client.role()
            if role != b"master":
                return None
            confirmed = client.wait(len(online), _TIMEOUT_MS) if online else 0
            if self.replicas is None:  # This process may have started in a failover.
                self._noted = int(client.hget(f"{broker.prefix}waiting", "replicas") or 0)
                self.replicas = Replicas(self._noted)
                self._primary = broker.primary
        if broker.connection != written_by and (online or self._noted or broker.can_fail_over):
            return None
        if broker.primary != self._primary:
            self.replicas = Replicas()
            self._primary = broker.primary
        self.replicas.note(len(online), confirmed, time.monotonic())
        if self.replicas.known != self._noted:
            _NOTE.run(broker, _Args(self.replicas.known))
            self._noted = self.replicas.known
        return self.replicas
