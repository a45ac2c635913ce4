"""Prepares what the children need, and then runs the supervisor. A failure here ends `run`."""

import contextlib
import dataclasses
import os
import secrets
import time
from functools import partial

from setproctitle import setproctitle

from pipeline.broker import replication, server
from pipeline.broker.connection import Broker
from pipeline.broker.each_stream import try_each
from pipeline.broker.errors import refusal_warnings
from pipeline.broker.layout.change import change_partitions
from pipeline.broker.layout.former import empty_former
from pipeline.broker.overview import SILENT_AFTER, get_overview
from pipeline.entry.partition import MAIN
from pipeline.erasure.announcements import confirmed_ms, later_than
from pipeline.errors import NeedsPersonError, OutageError, SettingsError
from pipeline.settings.schema import Settings
from pipeline.settings.sizing import make_plan
from pipeline.sources.settings import source_of
from pipeline.store.interface import Store
from procs.runtime.host import raise_file_limit, this_host
from procs.runtime.logs import flush_logs, make_logger
from procs.runtime.node import Node, connect
from procs.runtime.state_dir import StateDir
from procs.supervisor.forked import check_in_child
from procs.supervisor.loop import Job, Supervisor
from procs.supervisor.private_redis import PrivateRedis
from procs.supervisor.signals import Signals
from procs.supervisor.systemd import Systemd

_PRIVATE_START_TIMEOUT = 30.0


def run(settings: Settings, job: Job) -> None:
    setproctitle("logmq: supervisor")
    raise_file_limit()
    state = StateDir(settings)
    systemd = Systemd(os.environ)
    signals = Signals()
    while True:
        with state.claim(), contextlib.ExitStack() as cleanup:
            private = None if settings.redis.url else PrivateRedis(settings, state)
            if private:
                cleanup.callback(private.stop, lambda: signals.is_forced)
                private.start(time.monotonic())
            name = state.node_name()
            with contextlib.closing(connect(settings, name)) as broker:
                if not _await_redis(broker, private, signals, systemd):
                    return
                warnings = _check_redis(broker, settings, name)
                refused = replication.refused_commands(broker)
                replica_warnings = _check_replicas(broker, settings, refused)
                store = settings.mode.store
                identity = check_in_child(store.name, partial(_identify, store))
                if settings.source.url:
                    source = source_of(settings.source)
                    check_in_child(source.name, source.ask_depth)
                if not _set_partitions(broker, settings, signals, systemd):
                    return
                if job.until_drained and not _empty_former_partitions(broker, signals):
                    return
                job.before_start(broker)
                missed = later_than(broker, confirmed_ms(broker, name))
            plan = make_plan(settings, this_host())
            node = Node(
                name=name,
                settings=settings,
                plan=plan,
                state=state,
                store_identity=identity,
                erasures=missed,
                primary=broker.primary,
                cluster_servers=broker.cluster_servers,
                awaits_replicas=not (refused or private),
                replica_warnings=replica_warnings,
            )
            supervisor = Supervisor(node, job, redis=private, signals=signals, systemd=systemd)
            if not supervisor.serve(warnings + replica_warnings):
                return
        # The state folder was removed, so the node starts again, without publishing its input
        # twice.
        settings = supervisor.settings
        job = dataclasses.replace(job, before_start=lambda _: None)


def _identify(store: Store) -> str:
    """Returns the store's identity. Opening a writer also creates or checks the schema."""
    with contextlib.closing(store.open_writer()) as writer:
        return writer.identity()


def _await_redis(
    broker: Broker, private: PrivateRedis | None, signals: Signals, systemd: Systemd
) -> bool:
    """Waits for as long as Redis is loading its data. Returns False on a signal to stop."""
    deadline = time.monotonic() + _PRIVATE_START_TIMEOUT
    while not signals.stop:
        systemd.extend_start(time.monotonic())
        try:
            if not server.is_loading(broker):
                return True
        except OutageError:
            if private is None or time.monotonic() > deadline:
                raise
            if cause := private.failure():
                raise OutageError(f"the private redis-server {cause}") from None
        time.sleep(0.02)
    return False


def _check_redis(broker: Broker, settings: Settings, node: str) -> list[str]:
    """Raises if this node cannot run on this Redis, and returns warnings about lesser problems."""
    warnings = server.check_permissions(broker, settings.mode.extra_redis_commands(broker))
    _refuse_older_nodes(broker, node)
    warnings += server.redis_warnings(broker) + server.coverage_warnings(broker)
    served = [broker.at(number) for number in settings.broker.served if number != MAIN]
    for found in try_each(served, _check_partition).values():
        if isinstance(found, NeedsPersonError):
            raise found
        # A partition that is down must not keep the node from serving the others.
        warnings += [] if isinstance(found, OutageError) else found
    return list(dict.fromkeys(warnings))


def _check_partition(broker: Broker) -> list[str]:
    return server.check_permissions(broker) + server.redis_warnings(broker)


def _set_partitions(broker: Broker, settings: Settings, signals: Signals, systemd: Systemd) -> bool:
    """Gives Redis the settings' number of partitions. Returns False on a signal to stop."""
    log = make_logger("supervisor", settings.log.level)
    logged = None
    for progress in change_partitions(broker, secrets.token_hex(8)):
        systemd.extend_start(time.monotonic())
        if (change := progress.change) and progress != logged:
            logged = progress
            fields = {"old": change.old, "new": change.new, "node": change.node}
            if progress.has_ended:
                log.info("partitions_changed", **fields)
            else:
                log.info("partitions_changing", **fields)
            flush_logs(1)
        if signals.stop:
            return False
    return True


def _empty_former_partitions(broker: Broker, signals: Signals) -> bool:
    """A drain could end before the patrol has been to them. Returns False on a signal to stop."""
    streams = map(broker.at, get_overview(broker).former_numbers)
    return not any(signals.stop for stream in streams for _ in empty_former(stream))


def _refuse_older_nodes(broker: Broker, own_name: str) -> None:
    """Raises SettingsError if a node of an earlier release is running on the stream.

    Such a node would judge out of order, and ack entries that this node has lost.
    """
    before = get_overview(broker).older_nodes()
    before.pop(own_name, None)
    if not before:
        return
    time.sleep(SILENT_AFTER)  # A node that was killed leaves its lease behind, but never renews it.
    for name, info in sorted(get_overview(broker).older_nodes().items()):
        if name != own_name and (name not in before or info.expires != before[name].expires):
            raise SettingsError(
                f"node {name} runs an older logmq on this stream; stop every node of that release, "
                "and then start this one"
            )


def _check_replicas(broker: Broker, settings: Settings, refused: list[str]) -> list[str]:
    """Returns warnings if Redis may have replicas, but refuses the commands that wait for them."""
    if not refused:
        # This records the number of replicas in Redis, so that the node notices if one leaves
        # later.
        replication.Replication(broker, is_allowed=True).has_caught_up()
        return []
    takes_entries = settings.source.url or settings.intake.http or settings.intake.tcp
    if not (takes_entries and replication.may_have_replicas(broker)):
        return []
    cost = "entries are acked without waiting for Redis's replicas, and a failover may lose them"
    return [f"{warning}, and restart this node" for warning in refusal_warnings(refused, cost)]
