"""An entry's record in Redis: its verdict, and how far each sink has got. See docs/formats.md."""

from typing import Any

from msgspec import Struct, field

from pipeline.alerts.verdict import Verdict, read_verdict


class Progress(Struct, omit_defaults=True, gc=False):
    """One sink's dealings with one entry."""

    owed: int = 0  # the kinds of event that it has yet to accept
    tries: int = 0
    reply: str = ""
    given_up: str = ""  # why it gets no more tries


class Record(Struct):
    at: int  # when the broker first took the entry, in ms
    id: str | None = None  # the message that carries the entry; None while it is a dead letter
    raised: dict[str, Any] = field(default={}, name="verdict")
    sinks: dict[str, Progress] = {}
    parked: bool = False
    done: bool = False
    letters: int = 0
    rejected: bool = False  # to the dead-letter queue of a source's broker
    event: str | None = None  # set if the message is one replayed event, with this id
    subject: str = ""  # of that event, if known
    silence: str | None = None  # the id of the one that held its alerts back
    replayed: str | None = None  # set to its destination if its alerts are being replayed
    is_open: bool = False  # only in a replay's finding: whether that has an open alert now
    waits_at: list[str] = []  # only in a finding: the ordered sinks where it is not its turn

    @property
    def verdict(self) -> Verdict:
        return read_verdict(self.raised)
