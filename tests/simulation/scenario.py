"""Draws a run's settings, traffic and faults from its seed."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from math import inf

from pipeline.entry.parsing import entry_key
from pipeline.settings.load import from_table
from tests.simulation.faults import FAULTS
from tests.simulation.redis_host import EPOCH
from tests.simulation.services import UNSAVABLE, UNSENDABLE

# Traffic and faults go on for this many virtual seconds.
DURATION = 8.0
_START = datetime.fromtimestamp(EPOCH, UTC)


@dataclass
class Attempt:
    id: str
    tenant: str
    destination: str
    # This counts from the start of the simulation, by the sender's clock.
    time_ms: int
    failed: bool
    is_last_retry: bool
    data: str

    @property
    def key(self):
        return entry_key(self.tenant, self.id)

    def body(self):
        time = (_START + timedelta(milliseconds=self.time_ms)).isoformat()
        event = {"id": f"e{self.id}", "eligible_for_retry": True, "data": self.data}
        attempt = {"id": self.id, "tenant_id": self.tenant, "destination_id": self.destination}
        attempt |= {"status": "failed" if self.failed else "success", "time": time}
        attempt["attempt_number"] = 11 if self.is_last_retry else 1
        return json.dumps({"event": event, "attempt": attempt}).encode()


class Scenario:
    def __init__(self, random):
        self._random = random
        self.node_count = random.choice([1, 1, 2, 2, 3])
        self.partition_count = random.choice([1, 1, 1, 2, 3, 4])
        self.changes_partitions = random.random() < 0.15
        self.has_partitions = self.changes_partitions or self.partition_count > 1
        self.has_source = random.random() < 0.35 and not self.changes_partitions
        # Otherwise the sender knows nothing of partitions.
        self.sends_to_partitions = random.random() < 0.5
        self.store_url = random.choice(["sqlite:////db", "postgres://db", "clickhouse://db/logs"])
        # Each run has only a few kinds of fault, so that those come often enough to pile up.
        kinds = [name for name in FAULTS if self.has_source or "queue" not in name]
        kinds.remove("change_partitions")
        # A change forgets the records of finished entries, so the sender must not repeat one later.
        if self.changes_partitions and not self.sends_to_partitions:
            kinds.remove("failover")
        kinds = random.sample(kinds, random.randint(1, 5))
        times = sorted(random.uniform(0, DURATION) for _ in range(random.randint(1, 7)))
        self.faults = [(time, random.choice(kinds)) for time in times]
        for _ in range(random.randint(1, 3) if self.changes_partitions else 0):
            self.faults.append((random.uniform(0, DURATION), "change_partitions"))
        self.fault_kinds = {kind for _, kind in self.faults}
        self.loses_writes = "failover" in self.fault_kinds
        self.has_leases = self.has_source and random.random() < 0.5
        # A copy that comes after its record has expired is judged again, so this allows no copies.
        self.has_short_dedup = not (self.has_source or self.loses_writes) and random.random() < 0.3
        self.has_copies = not (self.has_short_dedup or self.changes_partitions)
        self.divides_partitions = random.random() < 0.4
        # With several tenants there is an outage of them all, and a widespread failure is likely.
        self.tenant_count = 1 if self.changes_partitions else random.choice([1, 1, 4, 8])
        # Shards judge in no fixed order, so after a failover another entry could tip the balance.
        self.max_shards = (
            1 if self.tenant_count > 1 and self.loses_writes else random.choice([1, 3, 3])
        )
        self.alerts = self._draw_alerts()
        self.sinks = [self._draw_sink(name) for name in "abc"[: random.randint(1, 3)]]
        self.broker = {
            "visibility_timeout": random.choice([1, 2, 4, 10]),
            "order_wait": random.choice([0.3, 1, 5]),
            "max_deliveries": random.choice([2, 5, 1000]),
            "retry_backoff": random.choice([0.01, 0.3]),
            "retry_backoff_max": 1,
            "dedup_ttl": 0.2 if self.has_short_dedup else 600,
        }
        self.source = {
            "url": "amqp://queue",
            "max_waiting_bytes": random.choice([4000, 20_000, 10**8]),
        }
        self.attempts = {}
        self.bursts = self._draw_traffic()

    def settings(self, node_number, partition_count):
        """Draws what may differ between nodes, and from one reload to the next."""
        random = self._random
        broker = self.broker | {"partitions": partition_count}
        own = list(range(node_number, partition_count, self.node_count))
        if own and self.divides_partitions:
            broker["serve"] = own
        table = {"redis": {"url": "redis://redis"}, "broker": broker, "alerts": self.alerts}
        table |= {"sinks": self.sinks, "shutdown_timeout": random.choice([1, 5, 30])}
        table["store"] = {"url": self.store_url}
        table["procs"] = {
            "shards": random.randint(1, self.max_shards),
            "delivery": random.randint(1, 2),
        }
        table["batch"] = {"size": random.choice([1, 5, 20, 1000])}
        if random.random() < 0.3:
            table["batch"] |= {"timeout": random.choice([0.01, 0.5]), "idle_timeout": 0}
        table["flow"] = {"window": random.choice([2, 10, 40, 1000])}
        if random.random() < 0.2:
            table["flow"]["window_bytes"] = random.choice([500, 5000])
        # Several consumers relay in no fixed order, and a failover has them relay in another.
        if self.has_source and not (node_number and self.loses_writes):
            table["source"] = self.source
        return from_table(table)

    def _draw_alerts(self):
        random = self._random
        alerts = {"consecutive_failures": random.choice([1, 2, 4]), "thresholds": [50]}
        alerts["auto_disable"] = random.random() < 0.5
        if random.random() < 0.25:
            alerts["failing_for"] = 1
        if random.random() < 0.25:
            alerts |= {"failure_rate": 50, "rate_window": 5, "rate_min_attempts": 4}
        alerts["disable_after"] = random.choice([0, 0, 0, 1])
        alerts["recover_after"] = random.choice([0, 0, 0, 1])
        alerts["widespread_tenants"] = random.choice([2, 3])
        alerts["widespread_max"] = random.choice([2, 21600, 21600])
        return alerts

    def _draw_sink(self, name):
        random = self._random
        sink = {
            "name": name,
            "type": "http",
            "url": "http://sink",
            "topics": random.choice([["*"], ["*"], ["alert.*"], ["attempt.failed"]]),
            "timeout": random.choice([1, 5]),
            "concurrency": random.choice([1, 4, 50]),
            "batch_lines": random.choice([1, 1, 5]),
            "ordered": random.random() < 0.4,
            "when_full": random.choice(["defer", "defer", "defer", "block", "drop"]),
            "buffer": random.choice(["memory", "memory", "memory", "disk"]),
            "buffer_reliable": random.random() < 0.7,
            "buffer_bytes": random.choice([30_000, 10**8]),
        }
        if random.random() < 0.25:
            sink |= {"format": "slack", "batch_lines": 1, "ordered": random.random() < 0.8}
            sink |= {
                "digest_after": random.choice([1, 5]),
                "digest_window": random.choice([0.5, 2]),
            }
        return sink

    def _draw_traffic(self):
        """Returns bursts, each a time and bodies. Some attempts are late, repeated or bad."""
        random = self._random
        has_tenants = self.tenant_count > 1
        destination_count = 8 if has_tenants else random.choice([1, 3, 8])
        usual_share = random.choice([0.1, 0.3] if has_tenants else [0.3, 0.6, 0.8])
        outage_at = random.uniform(1, 5) if has_tenants else inf
        # After a failover an entry is judged again, later. The same attempts then give the same
        # alerts only if the outcome does not depend on Redis's clock.
        skew = -3600 if self.loses_writes else random.choice([0, 0, -3600, 3600])
        jitter = random.choice([0, 0, 1.5])
        bursts = []
        for time in sorted(random.uniform(0, DURATION) for _ in range(random.randint(3, 10))):
            bodies = []
            failure_share = 0.97 if outage_at < time < outage_at + 3 else usual_share
            for position in range(random.choice([1, 3, 8, 25])):
                time_ms = round((time + skew - 0.03 - jitter * random.random()) * 1000) + position
                number = random.randrange(destination_count)
                attempt = Attempt(
                    id=f"a{len(self.attempts)}",
                    tenant=f"t{number % self.tenant_count}",
                    destination=f"d{number}",
                    time_ms=time_ms,
                    failed=random.random() < failure_share,
                    is_last_retry=random.random() < 0.05,
                    data="x" * random.choice([1, 1, 1, 600]),
                )
                bodies.append(self._spoil_some(attempt))
            bursts.append((time, bodies))
        return bursts

    def _spoil_some(self, attempt):
        chance = self._random.random()
        if chance < 0.01:
            return b"not JSON %f" % chance
        if chance < 0.04 and self.attempts and self.has_copies:
            return self._random.choice(list(self.attempts.values())).body()
        if 0.04 < chance < 0.05 and self.broker["max_deliveries"] < 10:
            attempt.data = UNSENDABLE
        elif 0.05 < chance < 0.06 and self.tenant_count == 1:
            # A peer may or may not judge this one before the store refuses it, so it raises
            # nothing.
            attempt.data = UNSAVABLE
            attempt.destination = "apart"
            attempt.failed = False
        self.attempts[attempt.id] = attempt
        return attempt.body()
