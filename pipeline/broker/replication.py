"""Asks the stream's primary whether its replicas have all that it has taken."""

import redis

from pipeline.broker.connection import Broker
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
    cost = "so a failover may lose the verdicts and waiting events of entries acked to the source"
    remedy = "give its user the ACL in docs/scaling.md"
    return [f"Redis does not allow {', '.join(refused)}, {cost}; {remedy}"] if refused else []


class Replication:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._replicas, self._primary = Replicas(), broker.primary
        self.passed_over = 0  # the replicas that the latest answer did without

    def has_caught_up(self, now: float) -> bool:
        """With the broker's latest write, and all before it."""
        written_to, self.passed_over = self._broker.primary, 0
        if written_to != self._primary:
            self._replicas, self._primary = Replicas(), written_to
        with self._broker.commands() as client:
            role, _, online, *_ = client.role()
            if self._broker.primary != written_to or role != b"master":
                return False
            needed = self._replicas.needed(len(online))
            confirmed = client.wait(needed, _TIMEOUT_MS)
        if self._replicas.are_awaited(confirmed, now):
            return False
        self.passed_over = max(0, needed - confirmed)
        return True
