"""Asks the stream's primary whether its replicas have every write that it has taken."""

import contextlib

import redis
from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.broker.script import Done, Fields, Script
from pipeline.errors import OutageError
from pipeline.flow.replicas import REPLICA_TIMEOUT, Replicas

_WAIT_TIMEOUT_MS = 100
_PAUSE = 0.02


class _NoteReplicas(Fields):
    count: int


_NOTE_REPLICAS = Script("broker.note_replicas", _NoteReplicas, Done)


def refused_commands(broker: Broker) -> list[str]:
    """Tries ROLE and WAIT, since a hosted Redis may refuse them outside any ACL."""
    refused = []
    with broker.commands() as client:
        for command in (("role",), ("wait", 0, 1)):
            try:
                client.execute_command(*command)
            except redis.ResponseError:
                refused.append(command[0])
    return refused


def may_have_replicas(broker: Broker) -> bool:
    """Guesses whether a Redis that refuses ROLE has replicas."""
    with broker.commands() as client, contextlib.suppress(redis.ResponseError):
        return broker.can_fail_over or bool(client.info("replication").get("connected_slaves"))
    return broker.can_fail_over


def await_replicas(broker: Broker, replication: "Replication | None" = None) -> None:
    """Waits until the replicas have the change that a command has just made."""
    try:
        (replication or Replication(broker)).confirm()
    except OutageError as error:
        raise OutageError(f"{error}. The change was made, but a failover could undo it") from None


class Replication:
    """Call its methods straight after a write, since WAIT covers only its own connection's writes.

    `is_allowed` says whether Redis answers ROLE and WAIT, and None has it find out. If Redis does
    not, every write counts as confirmed.
    """

    def __init__(self, broker: Broker, *, is_allowed: bool | None = None) -> None:
        self.broker = broker
        self._is_allowed = is_allowed
        self._clock = broker.clock
        self._primary = broker.primary
        self._connection = broker.connection
        self._count_in_redis = 0
        self._others: dict[int, Replication] = {}
        self.replicas: Replicas | None = None

    def at(self, partition: int) -> "Replication":
        """Returns the replication of another stream, as `Broker.at` returns its broker."""
        if partition != self.broker.partition and partition not in self._others:
            broker = self.broker.at(partition)
            self._others[partition] = Replication(broker, is_allowed=self._is_allowed)
        return self._others.get(partition, self)

    def has_caught_up(self) -> bool:
        """Returns whether each replica has confirmed, or has been waited for long enough."""
        replicas = self._ask(self.broker.connection)
        return replicas is not None and not replicas.are_awaited

    def confirm(self, *, needs_one: bool = True) -> None:
        """Waits until they have caught up. With `needs_one`, fails if no replica has confirmed."""
        name = self.broker.name
        written_by = self.broker.connection
        give_up_at = self._clock.monotonic() + REPLICA_TIMEOUT
        while replicas := self._ask(written_by):
            if not replicas.are_awaited:
                if replicas.confirmed or not (replicas.known and needs_one):
                    return
                if self._clock.monotonic() > give_up_at:
                    raise OutageError(f"{name}: no replica confirms; see `INFO replication`")
            self._clock.sleep(_PAUSE)
        raise OutageError(f"{name}: the connection changed before its replicas had confirmed")

    def _ask(self, written_by: object) -> Replicas | None:
        """Returns None if the write went to a server that may no longer be the primary."""
        broker = self.broker
        if self._is_allowed is None:
            self._is_allowed = not refused_commands(broker)
        if not self._is_allowed:
            return Replicas()
        with broker.commands() as client:
            role, _, online, *_ = client.role()
            if role != b"master":
                return None
            confirmed = client.wait(len(online), _WAIT_TIMEOUT_MS) if online else 0
            if self.replicas is None:
                # This process may have started during a failover, when the replicas have just left.
                self._count_in_redis = int(client.hget(f"{broker.prefix}waiting", "replicas") or 0)
                self.replicas = Replicas(self._count_in_redis)
                self._primary = broker.primary
        may_have_failed_over = online or self._count_in_redis or broker.can_fail_over
        if broker.connection != written_by and may_have_failed_over:
            return None
        if broker.primary != self._primary:
            self.replicas = Replicas()
            self._primary = broker.primary
        elif broker.connection != self._connection:
            # Another server may be behind the same address, so its replicas get the full timeout.
            self.replicas = Replicas(self.replicas.known)
        self._connection = broker.connection
        self.replicas.note(len(online), confirmed, self._clock.monotonic())
        if self.replicas.known != self._count_in_redis:
            _NOTE_REPLICAS.run(broker, _NoteReplicas(count=self.replicas.known))
            self._count_in_redis = self.replicas.known
        return self.replicas


class ReplicatedRequest(Struct):
    """A stage's request that also asks whether the replicas have what it wrote."""

    def run(self, replication: Replication) -> object:
        raise NotImplementedError
