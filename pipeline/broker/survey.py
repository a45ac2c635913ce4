"""A read-only view of the whole broker, for `status`, the metrics and the batcher."""

from pipeline.broker.connection import FORMAT, Broker
from pipeline.broker.nodes.lease import NodeInfo
from pipeline.broker.script import Fields, Script
from pipeline.entry.times import message_ms
from pipeline.errors import LogmqError

_SILENT_AFTER = 3.0  # A node renews its lease each second.


class Survey(Fields):
    now: int
    backlog: int
    pending: int
    dead: int
    queues: dict[str, int] = {}  # by sink, the parked entries
    nodes: dict[str, NodeInfo] = {}
    spared_sinks: list[str] = []  # of nodes that have only just gone
    oldest: str | None = None
    format: str = FORMAT

    @property
    def oldest_age(self) -> float:
        return max(0, self.now - message_ms(self.oldest)) / 1000 if self.oldest else 0

    def live_nodes(self) -> dict[str, NodeInfo]:
        return {name: info for name, info in self.nodes.items() if info.expires >= self.now}

    def older_nodes(self) -> list[str]:
        """Live nodes of the first release."""
        return sorted(name for name, info in self.live_nodes().items() if not info.version)

    def orphaned_sinks(self) -> list[str]:
        """Sinks that are owed entries but that no node has. During a rollout, one is enough.

        A node counts until it is taken over, since an outage of Redis lets every lease run out.
        """
        known = {*self.spared_sinks}.union(*(info.sinks for info in self.nodes.values()))
        return [sink for sink in self.queues if sink not in known]

    def peer_warnings(self) -> list[str]:
        said = []
        nodes = self.live_nodes()
        if len(nodes) < 2:
            return []
        for name, info in sorted(nodes.items()):
            silent = (self.now - info.renewed) / 1000
            left = (info.expires - self.now) / 1000
            if info.renewed and silent > _SILENT_AFTER:
                said.append(
                    f"node {name} has been silent for {silent:.0f} s; another takes over its "
                    f"entries in {left:.0f} s"
                )
        if len(older := self.older_nodes()) < len(nodes):
            said += [f"node {name} runs an older logmq, so alerts may be missed" for name in older]
        return said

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


_SURVEY = Script("survey.lua", Fields, Survey, "reads")


def survey(broker: Broker) -> Survey:
    found = _SURVEY.run(broker, Fields())
    if found.format != FORMAT:
        raise LogmqError(
            f"Redis holds logmq state in format {found.format}, and this release reads format "
            f"{FORMAT}; upgrade logmq"
        )
    return found
