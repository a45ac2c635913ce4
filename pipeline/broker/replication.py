"""Asks the stream's primary whether its replicas have all that it has taken."""

import redis

from pipeline.broker.connection import Broker
from pipeline.broker.errors import refusal_warnings
from pipeline.flow.replicas import Replicas

_TIMEOUT_MS = 100


def refusals(broker: Broker) -> list[str]:
    """Returns warnings. It calls each command, since a hosted Redis may refuse outside any ACL."""
    refused = []
    with broker.commands() as client:
        for command in (("role",), ("wait", 0, 1)):
            try:
                client.execute_command(*command)
            except redis.ResponseError:
                refused.append(command[0])
    cost = "a failover may lose the verdicts and waiting events of entries acked to the source"
    return refusal_warnings(refused, cost)


class Replication:
    def __init__(self, broker: Broker) -> None:
        self._broker, self._primary = broker, broker.primary
        self.replicas: Replicas | None = None

    def has_caught_up(self, known: int, now: float) -> bool:
        """With the broker's latest write, and all before it.

        `known` is an earlier process's count: this one may have started in a failover.
        """
        written_to = self._broker.primary
        if self.replicas is None or written_to != self._primary:
            self.replicas, self._primary = Replicas(0 if self.replicas else known), written_to
        with self._broker.commands() as client:
            role, _, online, *_ = client.role()
            if self._broker.primary != written_to or role != b"master":
                return False
            self.replicas.note(len(online), client.wait(len(online), _TIMEOUT_MS), now)
        return not self.replicas.are_awaited
