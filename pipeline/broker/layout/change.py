"""Changes the number of partitions, while no node runs.

Redis notes the change before anything moves, and no node can join until it has ended. Every step
can be repeated, so if the node that makes the change dies, the next to start does it all again.
"""

from collections.abc import Iterator

from msgspec import Struct

from pipeline.broker.connection import PARTITIONED_FORMAT, Broker
from pipeline.broker.errors import CHANGE_TAKEN_OVER
from pipeline.broker.health.silences import Silences
from pipeline.broker.layout.moving import Mover, move_dead_letters_records, scan_keys
from pipeline.broker.layout.names import refuse_partitions_name, refuse_taken_name
from pipeline.broker.overview import SILENT_AFTER, Change, get_overview
from pipeline.broker.replication import Replication
from pipeline.broker.script import Done, Fields, Script
from pipeline.broker.server import NEEDED_FOR_PARTITIONS, require_commands
from pipeline.broker.stream.fetch import scan_stream
from pipeline.broker.transfer.requests import transfer_all
from pipeline.broker.widespread.requests import Span, stored_spans
from pipeline.entry.partition import MAIN, all_partitions, all_streams
from pipeline.errors import FencedError, SettingsError

_LEASE_MS = 10_000
_RENEW_INTERVAL = 1.0
_POLL = 0.2


class _Claim(Fields):
    wanted: int
    token: str
    lease_ms: int
    silent_after_ms: int


class _Claimed(Fields):
    count: int
    change: Change | None = None
    # This node runs with the old number, or did a moment ago.
    living_node: str | None = None


class _Seize(Fields):
    change: Change


class _Requeue(Fields):
    token: str
    after: str


class _Requeued(Fields):
    last_id: str | None = None


class _Clear(Fields):
    token: str
    keys: list[str]


class _Release(Fields):
    change: Change
    sinks: list[str]
    sinks_ttl_ms: int
    spans: list[Span]


_CLAIM = Script("broker.layout.claim", _Claim, _Claimed)
_SEIZE = Script("broker.layout.seize", _Seize, Done)
_REQUEUE = Script("broker.layout.requeue", _Requeue, _Requeued)
_CLEAR = Script("broker.layout.clear", _Clear, Done)
_RELEASE = Script("broker.layout.release", _Release, Done)


class Progress(Struct):
    change: Change | None = None
    has_ended: bool = False


def change_partitions(broker: Broker, token: str) -> Iterator[Progress]:
    """Makes Redis have the number in the broker's settings, and yields after each short step.

    `token` must be new. Raises SettingsError if a node with another number is running.
    """
    wanted = broker.settings.partitions
    claim = _Claim(wanted, token, _LEASE_MS, round(SILENT_AFTER * 1000))
    overview = get_overview(broker)
    if overview.format == PARTITIONED_FORMAT:
        refuse_partitions_name(broker)
    if not overview.change and overview.partitions == wanted:
        return
    for number in all_streams(max(wanted, overview.partitions)):
        require_commands(broker.at(number), NEEDED_FOR_PARTITIONS)
        if number != MAIN:
            refuse_taken_name(broker.at(number))
        yield Progress()
    # A node that was killed leaves its lease behind, but never renews it.
    refuse_at = broker.clock.monotonic() + SILENT_AFTER + _RENEW_INTERVAL
    while (claimed := _CLAIM.run(broker, claim)).change or claimed.count != wanted:
        if claimed.living_node and broker.clock.monotonic() > refuse_at:
            raise SettingsError(
                f"broker.partitions is {wanted} here, but node {claimed.living_node} is running "
                f"with {claimed.count}; stop every node before you change the number"
            )
        if claimed.change and claimed.change.token == claim.token:
            yield from _make(broker, claimed.change, claim)
        else:
            yield Progress(claimed.change)
            broker.clock.sleep(_POLL)


def _make(broker: Broker, change: Change, claim: _Claim) -> Iterator[Progress]:
    """The change may be one that a node with yet another number left unfinished."""
    renew_at = broker.clock.monotonic() + _RENEW_INTERVAL
    for _ in _steps(broker.with_partitions(change.new), change):
        if broker.clock.monotonic() >= renew_at:
            renew_at = broker.clock.monotonic() + _RENEW_INTERVAL
            if get_overview(broker).change != change or _CLAIM.run(broker, claim).change != change:
                raise FencedError(CHANGE_TAKEN_OVER)
        yield Progress(change)
    yield Progress(change, has_ended=True)


def _steps(main: Broker, change: Change) -> Iterator[None]:
    token = change.token
    streams = [main.at(number) for number in all_streams(max(change.old, change.new))]
    for stream in streams:
        _SEIZE.run(stream, _Seize(change))
        Replication(stream).confirm()
        yield None
    for stream in streams:
        transfer_all([stream])
        yield None

    for source in map(main.at, all_partitions(change.old)):
        mover = Mover(source, token)
        yield from mover.move_destinations()
        yield from mover.move_messages()
    yield from move_dead_letters_records(main, change.old, token)
    if change.new == 1:
        yield from _requeue_senders_messages(main, token)
    else:
        Silences(main).copy_to_partitions()
        transfer_all([main])
        yield None

    overview = get_overview(main)
    sinks = sorted({*overview.departed_sinks}.union(*(n.sinks for n in overview.nodes.values())))
    release = _Release(change, sinks, main.settings.sinks_ttl_ms, stored_spans(main))
    for stream in reversed(streams):  # The main stream is last, since it says whether all is done.
        yield None
        if stream.partition in all_streams(change.new):
            _RELEASE.run(stream, release)
        else:
            yield from _clear(stream, token)
        Replication(stream).confirm()


def _requeue_senders_messages(main: Broker, token: str) -> Iterator[None]:
    """What senders have added to the main stream is newer than what the partitions had."""
    for page in scan_stream(main, "+"):
        yield None
        if any(b"replay" in fields for fields in page.values()):
            after: str | None = "0-0"
            while after:
                after = _REQUEUE.run(main, _Requeue(token, after)).last_id
                yield None
            return


def _clear(partition: Broker, token: str) -> Iterator[None]:
    mark = f"{partition.prefix}change"
    for keys in scan_keys(partition):
        _CLEAR.run(partition, _Clear(token, [key for key in keys if key != mark]))
        yield None
    _CLEAR.run(partition, _Clear(token, [mark]))
