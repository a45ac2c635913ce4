"""The steps of `tenants erase`. The nodes let go first, so that nothing comes back behind it."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from pipeline.broker.connection import Broker
from pipeline.broker.overview import get_overview
from pipeline.broker.replication import await_replicas
from pipeline.common.hints import hint
from pipeline.erasure import announcements
from pipeline.erasure.scope import tenant_of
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
        with self._reaching("Redis"):
            broker = context.open_broker(self._settings)
            self._clear_stream(broker)
            self._clear_health(broker)
            self._broker = broker
        with self._reaching("the store"):
            self._clear_store()
        if self._settings.store.url and (old := self._former_store()):
            self._leave(f"{old}, which was the store before store.url was set; delete it")
        self._clear_buffers()
        with self._reaching("Redis's files"):
            self._scrub_redis()
        if self._settings.source.url:
            self._leave(f"messages still in {self._settings.source.name}, which will count afresh")
        self._leave("what the sinks were sent, logmq's own log, and backups")

    @contextlib.contextmanager
    def _reaching(self, place: str) -> Iterator[None]:
        try:
            yield
        except OutageError as error:
            self.outage = self.outage or error
            self._leave(f"{place}: {error}")

    def _leave(self, place: str | None) -> None:
        self.not_reached += [place] if place else []

    def _clear_stream(self, broker: Broker) -> None:
        data = TenantData(broker, self._tenant)
        erasure = announcements.announce(broker, self._tenant)
        self._await_nodes(broker, erasure.at_ms)
        shared = 0
        for step in self._paced(data.erase_messages(erasure.last_id)):
            self.counts["waiting_entries"] += step.erased
            shared += step.shared
        if shared:
            self._leave(f"{shared:,} of its entries on the stream, which another group still needs")

        letters = data.erase_dead_letters()
        self.counts["dead_letters"] = letters.erased
        if letters.unreadable:
            these = output.plural(letters.unreadable, "unreadable dead letter")
            self._leave(f"{these}, which may be its; see `{hint('dlq list')}`, and purge by id")
        if letters.of_other_groups:
            these = output.plural(letters.of_other_groups, "dead letter")
            self._leave(f"{these} of other groups on the stream")

    def _await_nodes(self, broker: Broker, at_ms: int) -> None:
        output.progress("waiting for the nodes to drop its entries")
        give_up_at = time.monotonic() + _NODE_TIMEOUT
        while True:
            overview = get_overview(broker)
            nodes = overview.live_nodes()
            late = [node for node in nodes if announcements.confirmed_ms(broker, node) < at_ms]
            if not late or time.monotonic() > give_up_at:
                break
            time.sleep(0.05)
        for node in late:
            self._leave(f"what node {node} holds; once it is upgraded and well, run this again")
        if len(overview.nodes) > 1:
            self._leave("other nodes' SQLite stores and freed bytes; run this on each of them")

    def _clear_health(self, broker: Broker) -> None:
        data = TenantData(broker, self._tenant)
        sinks = self._settings.sinks
        destinations = data.erase_destinations(sink.name for sink in sinks)
        self.counts["destinations"] = destinations.erased
        pagers = ", ".join(sink.name for sink in sinks if sink.keeps_incidents)
        if pagers and destinations.with_open_alert:
            incidents = output.plural(destinations.with_open_alert, "open incident")
            self._leave(f"{incidents} at the pager ({pagers}); no event will resolve them now")
        self.counts["alerts"] = data.erase_alerts()
        self.counts["silences"] = data.erase_silences()
        await_replicas(broker)

    def _clear_store(self) -> None:
        store = self._settings.mode.store
        store.open_reader().close()  # A writer would make one that is missing.
        with contextlib.closing(store.open_writer()) as writer:
            for rows in self._paced(writer.erase(self._tenant)):
                self.counts["rows"] += len(rows)
                if self._broker:
                    TenantData(self._broker, self._tenant).erase_attempts(rows)
                output.progress(f"{self.counts['rows']:,} rows erased")
            self._leave(writer.scrub(at_any_size=self._vacuum))

    def _former_store(self) -> Path | None:
        default = SqliteStore.in_state_dir(self._settings.state_dir)
        is_former = default.path.exists() and not default.is_same_as(self._settings.mode.store)
        return default.path if is_former else None

    def _clear_buffers(self) -> None:
        node = status_socket.ask(self._state)
        in_use = {sink.name for sink in node.sinks} if node else set()
        for found in survey_buffers(self._state.buffers, self._settings.sinks):
            if found.state == "damaged" or not found.path.endswith(SUFFIX):
                self._leave(f"the damaged buffer {found.path}; export what you need, and delete it")
                continue
            with (
                self._reaching("a buffer"),
                contextlib.closing(DiskBuffer(Path(found.path), create=True)) as buffer,
            ):
                # The service has seen to those that it uses.
                if found.state == "orphaned" or found.sink not in in_use:
                    self._clear_buffer(buffer)
                self._leave(buffer.scrub(at_any_size=self._vacuum))

    def _clear_buffer(self, buffer: DiskBuffer) -> None:
        after: int | None = 0
        while after is not None:
            rows, after = buffer.erase_some(lambda event: tenant_of(event) == self._tenant, after)
            self.counts["buffered_events"] += len(rows)

    def _scrub_redis(self) -> None:
        if self._settings.redis.url:
            self._leave("Redis's own files, which keep deleted entries until it rewrites them")
        elif self._broker and not redis_files.rewrite(self._state.redis, self._broker):
            raise OutageError("it could not rewrite them; is its disk full?")
