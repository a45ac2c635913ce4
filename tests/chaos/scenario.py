"""What a seed stands for."""

from dataclasses import dataclass
from random import Random

from tests.support.entries import make

_NODE_FAULTS = ["kill_stage"] * 4 + ["kill_node", "stop_node", "reload", "pause_stage"]
_SINK_FAULTS = ["sink_refuses", "sink_rejects", "sink_hangs", "sink_trickles", "sink_is_slow"]
_SINK_FAULTS += ["sink_rejects_all", "sink_drops_connections", "sink_throttles"]
_OTHER_FAULTS = ["store_refuses_all", "remove_buffers", "fill_disk", "bad_reload"]
_ENDS_THE_SOURCE = {"kill_source", "kill_node", "stop_node", "pause_node"}
# Those that may close the source's channel.
_CHANNEL_FAULTS = _ENDS_THE_SOURCE | {"reload", "cut_rabbitmq", "kill_rabbitmq"}
_SOURCES = ("rabbitmq", "sqs", "pubsub")


@dataclass
class Scenario:
    nodes: int
    store: str  # sqlite, postgres or clickhouse
    redis: str  # "alone", or with a replica, by "sentinel" or behind one "address"
    way_in: str  # stream, intake, or a type of source
    settings: dict
    sinks: list[dict]
    attempts: list[tuple[str, int, bool]]  # destination, time in ms, failed
    faults: list[str]

    @property
    def failover(self):
        return self.redis != "alone"

    @property
    def has_source(self):
        return self.way_in in _SOURCES

    @property
    def keeps_published_order(self):
        """SQS and Pub/Sub have no order, and RabbitMQ changes that of what it takes back."""
        if self.way_in == "rabbitmq":
            return not _CHANNEL_FAULTS & {*self.faults}
        return not self.has_source

    @property
    def intake(self):
        return self.way_in == "intake"

    def entries(self):
        return [
            make(n, "failed" if failed else "success", to=to, ms=ms, data={"n": n})
            for n, (to, ms, failed) in enumerate(self.attempts)
        ]


def draw(random: Random) -> Scenario:
    nodes = random.choice([1, 1, 1, 2, 2, 3])
    store = random.choice(["postgres", "postgres", "clickhouse"] + ["sqlite"] * 8 * (nodes == 1))
    redis = random.choice(["alone"] * 3 + ["sentinel", "address"])
    way_in = random.choice(["stream"] * 4 + ["intake", "pubsub"] * 2 + ["rabbitmq"] * 3 + ["sqs"])
    settings = {
        "shutdown_timeout": 5,
        "batch": {"size": random.choice([5, 50, 1000])},
        "flow": {"window": random.choice([40, 200, 2000])},
        "procs": {"shards": random.randint(1, 3), "delivery": random.randint(1, 2)},
        "alerts": _draw_rule(random) | {"rules": [{"destinations": ["d2*"]} | _draw_rule(random)]},
        "broker": {"max_deliveries": 10**6, "retry_backoff": 0.05, "retry_backoff_max": 0.3},
    }
    sinks = [_draw_sink(random, f"s{n}") for n in range(random.randint(1, 3))]

    count = 500 if way_in == "sqs" else random.randint(500, 2000)
    times = list(range(count))
    for _ in range(count // 20):  # Some arrive late.
        early = random.randrange(count - 60)
        late = early + random.randrange(60)
        times[early], times[late] = times[late], times[early]
    attempts = [(f"d{random.randrange(25)}", ms, random.random() < 0.75) for ms in times]

    pool = [
        *_NODE_FAULTS,
        *_SINK_FAULTS,
        *_OTHER_FAULTS,
        "restart_redis" if redis == "alone" else "reload",
    ]
    pool += ["crash_store", "cut_postgres"] * (store == "postgres")
    pool += ["crash_store", "too_many_parts"] * 3 * (store == "clickhouse")
    pool += ["pause_node", "stall_shards", "lose_node"] * 3 * (nodes > 1)
    pool += ["lose_replies"] * 4 * (redis == "address")
    pool += ["kill_source"] * 2 * (way_in in _SOURCES)
    if way_in == "rabbitmq" or any(sink.get("type") == "rabbitmq" for sink in sinks):
        pool += ["cut_rabbitmq"] * 4 + ["kill_rabbitmq", "rabbitmq_alarm"] * 2
    if way_in == "pubsub" or any(sink.get("type") == "pubsub" for sink in sinks):
        pool += ["cut_pubsub", "stall_pubsub"] * 3
    if way_in == "pubsub" and redis != "alone":
        # If Pub/Sub redelivers what a failover has lost, the new order raises other alerts.
        pool = [fault for fault in pool if fault not in _ENDS_THE_SOURCE]
    faults = random.choices(pool, k=random.randint(4, 8))
    failovers = ["fail_over_losing_writes"] * 2 + ["fail_over", "fail_over_as_planned"] * (
        redis == "sentinel"
    )
    for fault, wanted in (
        (random.choice(failovers), redis != "alone"),
        ("hang_stage", random.random() < 0.05),
    ):
        if wanted:
            faults.insert(random.randrange(len(faults)), fault)
    has_short_timeouts = nodes > 1 and random.random() < 0.7
    settings["broker"]["visibility_timeout"] = 2 if has_short_timeouts else 3600
    settings["broker"]["order_wait"] = 1 if has_short_timeouts else 60
    settings["broker"]["partitions"] = random.choice([1, 1, 2, 4])
    # A change drops the records of finished entries, from which a source's order is read.
    if way_in not in _SOURCES and random.random() < 0.5:
        faults.insert(random.randrange(len(faults)), "change_partitions")
    return Scenario(nodes, store, redis, way_in, settings, sinks, attempts, faults)


def _draw_rule(random: Random) -> dict:
    return {
        "consecutive_failures": random.choice([0, *range(2, 10)]),
        "auto_disable": random.random() < 0.5,
        "failing_for": random.choice([0, 0.05, 0.2]),
        "failure_rate": random.choice([0, 70, 100]),
        "rate_window": 1,
        "rate_min_attempts": random.choice([2, 10]),
    }


def _draw_sink(random: Random, name: str) -> dict:
    sink = {
        "name": name,
        "topics": random.choice([["*"], ["*"], ["alert.*"], ["attempt.failed", "*.recovered"]]),
        "destinations": random.choice([["*"], ["*"], ["d1*"]]),
        "fallback": random.random() < 0.15,
        "redact": random.choice([[], [], ["data.event.data"]]),
        "when_full": random.choice(["defer", "defer", "defer", "block", "drop"]),
        "batch_lines": random.choice([1, 1, 10, 300]),
        "buffer": random.choice(["memory", "memory", "disk"]),
        "buffer_reliable": random.random() < 0.6,
        "ordered": random.random() < 0.3,
        "buffer_bytes": random.choice([100_000, 10**9]),
    }
    kind = random.choice(["http"] * 14 + ["file"] * 3 + ["rabbitmq"] * 2 + ["sqs", "pubsub"])
    if kind == "sqs":  # moto is slow.
        sink |= {"topics": ["alert.*"], "destinations": ["d1*"]}
    if kind != "http":
        return sink | {"type": kind} | ({} if kind == "file" else {"batch_lines": 1})
    client = random.choice(["direct", "direct", "curl", "requests"])
    return sink | {"client": client, "timeout": 1, "concurrency": random.choice([8, 64])}
