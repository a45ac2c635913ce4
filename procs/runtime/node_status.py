"""Gathers what `status`, `top` and the API show, from whatever can be reached."""

import contextlib
import shlex
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from pipeline.alerts.verdict import widespread_details
from pipeline.broker.connection import Broker
from pipeline.broker.each_stream import try_each
from pipeline.broker.layout.former import try_each_former
from pipeline.broker.overview import Overview, get_overview
from pipeline.broker.server import coverage_warnings, redis_warnings
from pipeline.broker.survey import sum_up
from pipeline.common.addresses import mask_url
from pipeline.common.text import printable
from pipeline.entry.partition import MAIN
from pipeline.entry.times import format_ms
from pipeline.errors import LogmqError, OutageError
from pipeline.settings.schema import Settings
from pipeline.sinks.buffer.survey import survey_buffers
from pipeline.sources.settings import SourceSettings, source_of
from pipeline.store.interface import Query
from pipeline.telemetry.diagnosis import diagnose
from pipeline.telemetry.model import ProcessReport, SinkReport, SourceState, WindowState
from pipeline.telemetry.partitions import (
    PartitionStatus,
    describe_partitions,
    former_warnings,
    group_warnings,
    partition_warnings,
)
from procs.runtime import local_nodes, status_socket
from procs.runtime.state_dir import StateDir

NOT_RUNNING = "the service is not running; start it with `systemctl start logmq` or `logmq run`"


class Peer(Struct):
    name: str
    pid: int
    alive: bool
    lease_ends: str
    version: str


class NodeStatus(Struct, kw_only=True):
    """The fields of `status --json`. A value that cannot be found out is null."""

    # While a widespread failure lasts, this has the fields of its event, with the current counts.
    widespread: dict[str, object] | None = None
    running: bool | None = False
    state: str = "stopped"
    state_dir: str = ""
    node: str | None = None
    pid: int | None = None
    version: str | None = None
    uptime: float | None = None
    backlog: int | None = None
    pending: int | None = None
    dead: int | None = None
    disabled: int | None = None
    oldest_age: float | None = None
    saved: int | None = None  # The rows are counted only while the service is stopped.
    bottleneck: str = NOT_RUNNING
    setting: str | None = None
    window: WindowState | None = None
    rates: dict[str, float] = {}
    processes: list[ProcessReport] = []
    sinks: list[SinkReport] = []
    source: SourceState | None = None
    nodes: list[Peer] = []
    # This is empty if there is only one.
    partitions: list[PartitionStatus] = []
    outages: dict[str, str] = {}
    warnings: list[str] = []
    publish: dict[str, str] = {}

    def describe_widespread(self) -> str:
        facts = self.widespread
        if not facts:
            return ""
        return (
            f"failure since {facts['since']}: {facts['failing']} of the last {facts['tenants']} "
            "tenants are failing. Check your own network; meanwhile logmq will disable nothing"
        )


def gather_status(
    settings: Settings,
    open_broker: Callable[[Settings], Broker],
    load_source: Callable[[], SourceSettings] | None = None,
) -> NodeStatus:
    """Returns the status. With `load_source`, it asks the source's broker for its backlog."""
    state = StateDir(settings)
    if not settings.redis.url:
        state.require()
    report = status_socket.ask(state)
    may_be_elsewhere = settings.redis.url and (state.is_default or not state.known_node_name())
    if not report and may_be_elsewhere:
        others = local_nodes.on_stream(settings)
        if len(others) == 1:
            state = StateDir(replace(settings, state_dir=str(others[0].path)))
            report = status_socket.ask(state)
    status = NodeStatus(state_dir=printable(str(state.path)), publish=_addresses(settings, state))
    if report:
        found = diagnose(report)
        status.running = True
        status.bottleneck = found.words
        status.setting = found.setting
        for name in ("state", "node", "pid", "version", "uptime", "window", "rates", "processes",
                     "sinks", "source", "outages", "warnings"):  # fmt: skip
            setattr(status, name, getattr(report, name))
    else:
        try:
            with contextlib.closing(settings.mode.store.open_reader()) as store:
                status.saved = store.count(Query())
        except LogmqError as error:
            status.warnings.append(str(error))
    has_source = settings.source.url or settings.source.url_file
    consumers = _add_source(status, load_source) if has_source and load_source else None
    try:
        with contextlib.closing(open_broker(settings)) as broker:
            overview = _survey(status, broker, settings)
            _add_overview(status, overview, consumers or 0)
            if overview.widespread and settings.alerts.widespread_percent:
                status.widespread = widespread_details(overview.widespread)
            if not report:
                _add_other_nodes(status, overview, state)
            status.warnings += _server_warnings(status, broker)
    except OutageError as error:
        status.outages.setdefault("redis", str(error))
    buffers = survey_buffers(state.buffers, settings.sinks)
    status.warnings += [warning for buffer in buffers if (warning := buffer.warning())]
    return status


def _survey(status: NodeStatus, broker: Broker, settings: Settings) -> Overview:
    """Adds the partitions, and returns the overview of all that can be reached."""
    main = get_overview(broker)
    if settings.broker.partitions != main.partitions:
        status.warnings.append(
            f"broker.partitions is {settings.broker.partitions}, but Redis has {main.partitions}; "
            "to change that, stop every node and then start them"
        )
    found = _survey_partitions(status, broker, main) if main.partitions > 1 else {}
    former = try_each_former(broker, main, get_overview)
    status.warnings += former_warnings(former)
    reached = {n: each for n, each in (found | former).items() if isinstance(each, Overview)}
    return sum_up({MAIN: main} | reached)


def _survey_partitions(
    status: NodeStatus, broker: Broker, main: Overview
) -> dict[int, Overview | OutageError]:
    found = try_each(broker.partitions(), get_overview)
    servers = try_each(broker.partitions(), Broker.locate)
    status.partitions = describe_partitions(found, servers, is_running=bool(main.live_nodes()))
    warnings = list(partition_warnings(status.partitions))
    status.warnings += [*warnings, *group_warnings(main, found.values())]
    is_held_up = any({*row.problems} - {"hot"} for row in status.partitions)
    if is_held_up and status.bottleneck.startswith("none"):
        status.bottleneck = warnings[0]
    for error in found.values():
        if isinstance(error, OutageError):
            status.outages.setdefault("redis", str(error))
    return found


def _server_warnings(status: NodeStatus, broker: Broker) -> list[str]:
    warnings = redis_warnings(broker) + coverage_warnings(broker)
    if broker.is_cluster:
        one_on_each = {r.server: r.partition for r in status.partitions if "down" not in r.problems}
        for server, partition in one_on_each.items():
            own = redis_warnings(broker.at(partition))
            warnings += [f"{warning} ({server})" for warning in own if warning not in warnings]
    return warnings


def _add_source(status: NodeStatus, load_source: Callable[[], SourceSettings]) -> int | None:
    """Adds the source's backlog, and returns its queue's number of consumers if that is known."""
    if "source" in status.outages or (status.source and status.source.why_uncounted):
        return None
    try:
        source = load_source()
        depth = source_of(source).ask_depth()
    except LogmqError as error:
        # The node reaches the queue, perhaps with credentials that this shell lacks.
        if status.running:
            status.warnings.append(f"the source's backlog is as the node last saw it: {error}")
        else:
            status.outages["source"] = str(error)
        return None
    status.source = status.source or SourceState(source.name, 0, why_uncounted=source.why_uncounted)
    status.source.backlog = depth.backlog
    status.source.is_counted = depth.is_counted
    return depth.consumers


def _add_overview(status: NodeStatus, overview: Overview, consumers: int) -> None:
    status.backlog = overview.backlog + (status.source.backlog if status.source else 0)
    status.pending = overview.pending
    status.dead = overview.dead
    status.disabled = overview.disabled
    status.oldest_age = overview.oldest_age
    live = overview.live_nodes()
    status.nodes = [
        Peer(
            name=name,
            pid=info.pid,
            alive=name in live,
            lease_ends=format_ms(info.expires),
            version=info.version,
        )
        for name, info in sorted(overview.nodes.items())
    ]
    for sink in status.sinks:
        sink.parked = overview.parked.get(sink.name, 0)
    status.warnings += overview.disagreements() + overview.peer_warnings()
    own = sum(info.has_source for info in live.values())
    if status.source and 0 < own < consumers:
        status.warnings.append(
            f"{status.source.name} has {consumers} consumers, and only {own} of them logmq's; if "
            "Outpost's log service still runs, stop it, since each sees only some of the failures"
        )


def _add_other_nodes(status: NodeStatus, overview: Overview, state: StateDir) -> None:
    """Says where the service is running, when no node answers in this folder."""
    own = state.known_node_name()
    pids = {name: info.pid for name, info in sorted(overview.live_nodes().items()) if name != own}
    if not pids:
        return
    here = local_nodes.by_name(pids)
    places = []
    for name, pid in pids.items():
        if name in here:
            flag = shlex.quote(f"--state-dir={here[name].path}")
            places.append(f"{name}, on this host (ask it with {flag})")
        else:
            places.append(f"{name}, pid {pid} (ask on its host, as its user or with sudo)")
    looked = "the node is stopped in" if own else "no node was found in"
    status.bottleneck = printable(
        f"{looked} {state.path}, but Redis shows these alive: {'; '.join(places)}"
    )
    if not own:
        status.running = None
        status.state = "elsewhere"


def _addresses(settings: Settings, state: StateDir) -> dict[str, str]:
    intake = settings.intake
    addresses = {"redis": mask_url(state.redis_url), "stream": settings.broker.stream}
    if intake.http:
        addresses["http"] = f"http{'s' if intake.tls_cert else ''}://{intake.http}/entries"
    if intake.tcp:
        addresses["tcp"] = intake.tcp
    return addresses
