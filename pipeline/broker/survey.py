"""Read-only views of the broker, for `status`, `trace`, the metrics and the batcher."""

import msgspec
from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.entry.times import message_ms
from pipeline.errors import LogmqError, UnavailableError
from pipeline.flow.record import Record

FORMAT = "1"  # of everything that logmq keeps in Redis
_SHORT_OF_ROOM = 0.8


class NodeInfo(Struct):
    pid: int
    store: str  # equal on nodes that save to the same place
    rules: str  # equal on nodes with the same alert rules
    sinks: dict[str, bool]  # a set; Lua would turn an empty list into an object
    expires: int = 0


class Survey(Struct):
    now: int
    backlog: int
    pending: int
    dead: int
    queues: dict[str, int]  # by sink, the parked entries
    nodes: dict[str, NodeInfo]
    oldest: str | None = None
    format: str = FORMAT

    @property
    def oldest_age(self) -> float:
        return max(0, self.now - message_ms(self.oldest)) / 1000 if self.oldest else 0

    def live_nodes(self) -> dict[str, NodeInfo]:
        return {name: info for name, info in self.nodes.items() if info.expires >= self.now}

    def orphaned_sinks(self) -> list[str]:
        """Sinks that are owed entries but that no node has. During a rollout, one is enough."""
        known = {sink for info in self.live_nodes().values() for sink in info.sinks}
        return [sink for sink in self.queues if sink not in known]

    def disagreements(self) -> list[str]:
        nodes = self.live_nodes().values()
        said = []
        if len({info.store for info in nodes}) > 1:
            said.append(
                "the nodes save to different stores (SQLite is one file per host), so each holds "
                "only part of the log; set one store.url on all"
            )
        if len({info.rules for info in nodes}) > 1:
            said.append("the nodes have different alert rules; give [alerts] the same on all")
        return said


class Inspection(Struct):
    record: Record
    waits: dict[str, int]  # by sink, the ms until the next try
    ttl: int  # in ms; negative until the entry is acked


def survey(broker: Broker) -> Survey:
    found = msgspec.json.decode(broker.run("survey", {}), type=Survey)
    if found.format != FORMAT:
        raise LogmqError(
            f"Redis holds logmq state in format {found.format}, and this release reads format "
            f"{FORMAT}; upgrade logmq"
        )
    return found


def inspect(broker: Broker, key: str) -> Inspection | None:
    text = broker.run("ledger/inspect", {"key": key})
    return msgspec.json.decode(text, type=Inspection) if text else None


def check_version(broker: Broker) -> None:
    with broker.commands() as client:
        version = str(client.info("server")["redis_version"])
    if int(version.partition(".")[0]) < 7:
        raise UnavailableError(f"Redis at {broker.address} is {version}; logmq needs 7.0 or later")


def redis_warnings(broker: Broker) -> list[str]:
    with broker.commands() as client:
        info = client.info("memory") | client.info("persistence")
    said = []
    limit = info["maxmemory"] or info.get("total_system_memory")
    if limit and info["used_memory"] > limit * _SHORT_OF_ROOM:
        said.append(
            f"Redis is short of room: it uses {info['used_memory'] / limit:.0%} of its memory, and "
            "refuses new entries when full; raise maxmemory (redis.max_memory for the private one)"
        )
    if info["maxmemory_policy"] != "noeviction":
        said.append(
            f"Redis may evict keys and lose entries (maxmemory-policy {info['maxmemory_policy']}); "
            "set it to noeviction"
        )
    if not info["aof_enabled"]:
        said.append("Redis does not persist each write, so a restart loses entries; set appendonly")
    return said
