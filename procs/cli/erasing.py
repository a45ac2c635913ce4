"""The steps of `tenants erase`.

The nodes drop the tenant's entries first, so that they cannot write back what a later step deletes.
"""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from pipeline.broker.connection import Broker
from pipeline.broker.layout.former import try_each_former
from pipeline.broker.overview import get_overview
from pipeline.broker.replication import await_replicas
from pipeline.broker.transfer.requests import transfer_all
from pipeline.common.hints import hint
from pipeline.common.text import plural
from pipeline.erasure import announcements
from pipeline.erasure.scope import Erasure, tenant_of
from pipeline.erasure.tenant_data import TenantData
from pipeline.errors import OutageError
from pipeline.settings.schema import Settings
from pipeline.sinks.buffer.disk import SUFFIX, DiskBuffer
from pipeline.sinks.buffer.survey import survey_buffers
from pipeline.store.sqlite.store import SqliteStore
from procs.cli import context, output
from procs.runtime import status_socket
from procs.runtime.side_work import SideWork
from procs.runtime.state_dir import StateDir
from procs.supervisor import redis_files

_NODE_TIMEOUT = 15.0
_KINDS = (
    "rows",
    "waiting_entries",
    "buffered_events",
    "dead_letters",
    "destinations",
    "alerts",
    "silences",
)


class TenantErasing:
    def __init__(self, settings: Settings, tenant_id: str, *, vacuum: bool) -> None:
        self._settings = settings
        self._tenant = tenant_id
        self._vacuum = vacuum
        self._state = StateDir(settings)
        self._paced = SideWork(settings).paced
        self._broker: Broker | None = None
        self.counts = dict.fromkeys(_KINDS, 0)
        self.not_reached: list[str] = []
        self.outage: OutageError | None = None

    def run(self) -> None:
        with self._noting_outage("Redis"):
            broker = context.open_broker(self._settings)
            self._clear_stream(broker)
            self._clear_health(broker)
            self._broker = broker
        with self._noting_outage("the store"):
            self._clear_store()
        if self._settings.store.url and (old := self._former_store()):
            self._note_missed(f"{old}, which was the store before store.url was set; delete it")
        self._clear_buffers()
        with self._noting_outage("Redis's files"):
            self._scrub_redis()
        if self._settings.source.url:
            self._note_missed(
                f"messages still in {self._settings.source.name}, which will count as new entries"
            )
        self._note_missed("what the sinks were sent, logmq's own log, and backups")

    @contextlib.contextmanager
    def _noting_outage(self, place: str) -> Iterator[None]:
        """Records an outage instead of raising it, so that the remaining steps still run."""
        try:
            yield
        except OutageError as error:
            self._note_outage(place, error)

    def _note_outage(self, place: str, error: OutageError) -> None:
        self.outage = self.outage or error
        self._note_missed(str(error) if str(error).startswith(place) else f"{place}: {error}")

    def _note_missed(self, place: str | None) -> None:
        if place and place not in self.not_reached:
            self.not_reached.append(place)

    def _clear_stream(self, broker: Broker) -> None:
        data = TenantData(broker, self._tenant)
        # These come first, since a node may be moving their messages to the other streams.
        shared_in_former = self._clear_former_partitions(broker, data)
        shared = self._clear_messages(broker, data)
        if broker.settings.partitions > 1:
            # Entries that were on their way from one stream to another have arrived by now.
            shared = self._clear_messages(broker, data)
        shared += shared_in_former
        if shared:
            self._note_missed(
                f"{shared:,} of its entries on the stream, which another group still needs"
            )

        dead = data.erase_dead_letters()
        self.counts["dead_letters"] = dead.erased
        if dead.unreadable:
            these = plural(dead.unreadable, "unreadable dead letter")
            self._note_missed(
                f"{these}, which may be this tenant's; see `{hint('dlq list')}`, and purge by id"
            )
        if dead.of_other_groups:
            these = plural(dead.of_other_groups, "dead letter")
            self._note_missed(f"{these} of other groups on the stream")

    def _clear_former_partitions(self, broker: Broker, data: TenantData) -> int:
        def clear(former: Broker) -> int:
            shared = self._erase_messages(data, former.partition, "+")
            transfer_all([former])
            await_replicas(former)
            return shared

        shared = 0
        for number, result in try_each_former(broker, get_overview(broker), clear).items():
            if isinstance(result, OutageError):
                self._note_outage(f"the former partition {number}", result)
            else:
                shared += result
        return shared

    def _clear_messages(self, broker: Broker, data: TenantData) -> int:
        erasures = [announcements.announce(stream, self._tenant) for stream in broker.streams()]
        self._await_nodes(broker, erasures)
        shared = sum(self._erase_messages(data, each.partition, each.last_id) for each in erasures)
        transfer_all(broker.streams())
        return shared

    def _erase_messages(self, data: TenantData, partition: int, last_id: str) -> int:
        """Returns how many messages stay for another group."""
        shared = 0
        for step in self._paced(data.erase_messages(partition, last_id)):
            self.counts["waiting_entries"] += step.erased
            shared += step.shared
        return shared

    def _await_nodes(self, broker: Broker, erasures: list[Erasure]) -> None:
        output.progress("waiting for the nodes to drop its entries")
        give_up_at = time.monotonic() + _NODE_TIMEOUT
        for erasure in erasures:
            stream = broker.at(erasure.partition)
            while (late := _late_nodes(stream, erasure)) and time.monotonic() < give_up_at:
                time.sleep(0.05)
            for node in late:
                self._note_missed(
                    f"what node {node} holds; run this again once that node is healthy"
                )
        if len(get_overview(broker).nodes) > 1:
            self._note_missed(
                "other nodes' SQLite stores and deleted data in their files; run this on each node"
            )

    def _clear_health(self, broker: Broker) -> None:
        data = TenantData(broker, self._tenant)
        sinks = self._settings.sinks
        destinations = data.erase_destinations(sink.name for sink in sinks)
        self.counts["destinations"] = destinations.erased
        pagers = ", ".join(sink.name for sink in sinks if sink.keeps_incidents)
        if pagers and destinations.with_open_alert:
            incidents = plural(destinations.with_open_alert, "open incident")
            self._note_missed(
                f"{incidents} at the pager ({pagers}); no event will resolve them now"
            )
        self.counts["alerts"] = data.erase_alerts()
        self.counts["silences"] = data.erase_silences()
        transfer_all([broker])
        for stream in broker.streams():
            await_replicas(stream)

    def _clear_store(self) -> None:
        store = self._settings.mode.store
        # This fails if the store is missing, whereas opening a writer would create it.
        store.open_reader().close()
        with contextlib.closing(store.open_writer()) as writer:
            found = 0
            for rows in self._paced(writer.delete_tenant(self._tenant)):
                found += len(rows)
                if self._broker:
                    TenantData(self._broker, self._tenant).erase_attempts(rows)
                # A columnar store lists all the rows first, and deletes them at the end.
                if store.is_columnar:
                    output.progress(f"erasing {found:,} rows")
                else:
                    self.counts["rows"] = found
                    output.progress(f"{found:,} rows erased")
            self.counts["rows"] = found
            self._note_missed(writer.scrub(at_any_size=self._vacuum))

    def _former_store(self) -> Path | None:
        default = SqliteStore.in_state_dir(self._settings.state_dir)
        is_former = default.path.exists() and not default.is_same_as(self._settings.mode.store)
        return default.path if is_former else None

    def _clear_buffers(self) -> None:
        node = status_socket.ask(self._state)
        in_use = {sink.name for sink in node.sinks} if node else set()
        for found in survey_buffers(self._state.buffers, self._settings.sinks):
            if found.state == "damaged" or not found.path.endswith(SUFFIX):
                self._note_missed(
                    f"the damaged buffer {found.path}; export what you need, and delete it"
                )
                continue
            with (
                self._noting_outage("a buffer"),
                contextlib.closing(DiskBuffer(Path(found.path), create=True)) as buffer,
            ):
                # The running node has already erased the tenant from the buffers that it uses.
                if found.state == "orphaned" or found.sink not in in_use:
                    self._clear_buffer(buffer)
                self._note_missed(buffer.scrub(at_any_size=self._vacuum))

    def _clear_buffer(self, buffer: DiskBuffer) -> None:
        after: int | None = 0
        while after is not None:
            rows, after = buffer.delete_matching(
                lambda event: tenant_of(event) == self._tenant, after
            )
            self.counts["buffered_events"] += len(rows)

    def _scrub_redis(self) -> None:
        if self._settings.redis.url:
            self._note_missed(
                "Redis's own files, which keep deleted entries until it rewrites them"
            )
        elif self._broker and not redis_files.rewrite(self._state.redis, self._broker):
            raise OutageError("Redis could not rewrite its files; is its disk full?")


def _late_nodes(stream: Broker, erasure: Erasure) -> list[str]:
    nodes = get_overview(stream).live_nodes()
    return [node for node in nodes if announcements.confirmed_ms(stream, node) < erasure.at_ms]
