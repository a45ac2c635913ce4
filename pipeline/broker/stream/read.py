"""Reads entries for the batcher: new ones, this node's own pending ones, and parked ones."""

import secrets
from collections.abc import Iterable

from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.entry.parsing import too_large
from pipeline.entry.times import message_ms
from pipeline.flow import NEVER
from pipeline.flow.parked import Wanted
from pipeline.flow.record import decode_record
from pipeline.flow.work import Rejection, Retry


class Message(Struct, gc=False):
    id: str
    body: bytes
    taken_ms: int


class Page(Struct):
    messages: list[Message] = []
    rejections: list[Rejection] = []
    trimmed: list[str] = []  # pending, but someone removed them from the stream
    foreign: list[str] = []  # another group's replays
    more: bool = False
    group_made: bool = False


class Taken(Struct):
    retries: list[Retry]
    trimmed: list[tuple[str, str]]  # ticket and record key
    next_due_in: float


class Reader:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._max_entry_bytes = broker.settings.max_entry_bytes
        self._after: str | None = "0"

    def rewind(self) -> None:
        """Reads this node's pending entries again, in stream order, before any new one."""
        self._after = "0"

    @property
    def is_rewound(self) -> bool:
        return self._after is not None

    def read(self, count: int, size: int, room: int) -> Page:
        """Stops once it has `size` bytes, and passes `room` by four entries at most."""
        args: dict[str, object] = {"count": count, "bytes": min(size, room), "room": room}
        args["max_entry_bytes"] = self._max_entry_bytes
        if self._after is not None:
            args["after"] = self._after
        ids, bodies, notes, last, more, made = self._broker.run("stream/read", args)
        page = Page(more=bool(more) or self.is_rewound, group_made=bool(made))
        if self._after is not None:
            self._after = last.decode() if more else None
        pairs = zip(ids.decode().split(), bodies, strict=True)
        page.messages = [Message(id_, body, message_ms(id_)) for id_, body in pairs]
        if notes:
            self._sort_out(page, {id_.decode(): note.decode() for id_, note in notes})
        return page

    def _sort_out(self, page: Page, notes: dict[str, str]) -> None:
        reasons = {
            "large": too_large(self._max_entry_bytes),
            "bodiless": "the field body is missing",
        }
        messages, page.messages = page.messages, []
        for message in messages:
            note = notes.get(message.id)
            if note in reasons:
                page.rejections.append(Rejection(message.id, reasons[note]))
            elif note == "trimmed":
                page.trimmed.append(message.id)
            elif note == "foreign":
                page.foreign.append(message.id)
            else:
                if note:  # A replay keeps the time that the broker first took it.
                    message.taken_ms = min(int(note), message.taken_ms)
                page.messages.append(message)

    def take(self, sink: str, wanted: Wanted, *, ignore_backoff: bool = False) -> Taken:
        args = {"sink": sink, "count": wanted.count, "bytes": wanted.bytes, "probe": wanted.probe}
        args |= {"all": ignore_backoff, "serial": secrets.token_hex(4)}
        wait_ms, rows = self._broker.run("stream/take", args)
        taken = Taken([], [], NEVER if wait_ms < 0 else wait_ms / 1000)
        for raw_ticket, record, body in rows:
            ticket = raw_ticket.decode()
            key = ticket.split(" ")[1]
            if body is None:
                taken.trimmed.append((ticket, key))
            else:
                taken.retries.append(
                    Retry(ticket, key, sink, body, decode_record(record), wanted.probe)
                )
        return taken

    def put_back_all_but(self, held: Iterable[str]) -> None:
        self._broker.run("stream/put_back", {"held": list(held)})
