"""A read-only view of one stream, for `status`, the metrics and the batcher."""

from pipeline.broker.address import Endpoint
from pipeline.broker.connection import FORMAT, PARTITIONED_FORMAT, Broker
from pipeline.broker.nodes.lease import PROTOCOL, NodeInfo
from pipeline.broker.script import Fields, Request, Script
from pipeline.entry.partition import all_partitions
from pipeline.entry.times import message_ms
from pipeline.errors import LogmqError

# A node renews its lease each second, so after this long something is wrong with it.
SILENT_AFTER = 3.0


class Change(Fields):
    """A change of the number of partitions that has begun. The node with the `token` makes it."""

    old: int
    new: int
    node: str
    token: str
    # That node took the change on at this time.
    claimed_ms: int


class Overview(Fields):
    now_ms: int
    backlog: int
    pending: int
    dead: int
    parked: dict[str, int] = {}
    nodes: dict[str, NodeInfo] = {}
    # These are the sinks of nodes that have only just gone, and may be back.
    departed_sinks: list[str] = []
    # This has the facts of a widespread failure that has not ended.
    widespread: dict[str, int] | None = None
    disabled: int | None = None
    oldest_id: str | None = None
    oldest_unread_id: str | None = None
    format: str = FORMAT
    # By target, this has how many rows wait to be transferred.
    transfers: dict[int, int] = {}
    partitions: int = 1
    # There were so many partitions lately, and senders may still use their streams.
    former_partitions: int = 0
    change: Change | None = None
    # With several partitions, this names the stream's other consumer groups.
    other_groups: list[str] = []
    primary: Endpoint = ""

    @property
    def former_numbers(self) -> list[int]:
        current = all_partitions(self.partitions)
        return [number for number in range(self.former_partitions) if number not in current]

    @property
    def oldest_age(self) -> float:
        return self._age_of(self.oldest_id)

    @property
    def oldest_unread_age(self) -> float:
        return self._age_of(self.oldest_unread_id)

    def _age_of(self, message_id: str | None) -> float:
        return max(0, self.now_ms - message_ms(message_id)) / 1000 if message_id else 0

    def live_nodes(self) -> dict[str, NodeInfo]:
        return {name: info for name, info in self.nodes.items() if info.expires >= self.now_ms}

    def older_nodes(self) -> dict[str, NodeInfo]:
        """Returns the live nodes of a release that cannot share a stream with this one."""
        return {name: info for name, info in self.live_nodes().items() if info.protocol < PROTOCOL}

    def orphaned_sinks(self) -> list[str]:
        """Returns the sinks that have parked entries, but are in no node's settings.

        A node whose lease has expired counts until it is taken over, since an outage of Redis lets
        every lease expire.
        """
        known = {*self.departed_sinks}.union(*(info.sinks for info in self.nodes.values()))
        return sorted(sink for sink in self.parked if sink not in known)

    def peer_warnings(self) -> list[str]:
        nodes = self.live_nodes()
        if len(nodes) < 2:
            return []
        warnings = []
        for name, info in sorted(nodes.items()):
            silent_for = (self.now_ms - info.renewed) / 1000
            expires_in = (info.expires - self.now_ms) / 1000
            if info.protocol < PROTOCOL:
                warnings.append(
                    f"node {name} runs an older logmq, so alerts may be missed; stop and upgrade it"
                )
            elif silent_for > SILENT_AFTER:
                warnings.append(
                    f"node {name} has been silent for {silent_for:.0f} s; another takes over its "
                    f"entries in {expires_in:.0f} s"
                )
        return warnings

    def disagreements(self) -> list[str]:
        nodes = [info for info in self.live_nodes().values() if info.protocol == PROTOCOL]
        warnings = []
        if len({info.store for info in nodes}) > 1:
            warnings.append(
                "the nodes save to different stores (SQLite is one file per host), so each holds "
                "only part of the log; set one store.url on all"
            )
        if len({info.rules for info in nodes}) > 1:
            warnings.append("the nodes have different alert rules; give [alerts] the same on all")
        return warnings


class GetOverview(Request):
    def run(self, broker: Broker) -> Overview:
        return get_overview(broker)


class GetOverviewOf(Request):
    partition: int

    def run(self, broker: Broker) -> Overview:
        return get_overview(broker.at(self.partition))


_OVERVIEW = Script("broker.overview", GetOverview, Overview, "reads")


def get_overview(broker: Broker) -> Overview:
    """Raises LogmqError if a later release has changed the format of what Redis holds."""
    overview = _OVERVIEW.run(broker, GetOverview())
    if overview.format not in (FORMAT, PARTITIONED_FORMAT):
        raise LogmqError(
            f"Redis holds logmq state in format {overview.format}, and this release reads formats "
            f"{FORMAT} and {PARTITIONED_FORMAT}; upgrade logmq"
        )
    overview.primary = broker.primary
    # What is on its way to another stream is not finished.
    overview.pending += sum(overview.transfers.values())
    return overview
