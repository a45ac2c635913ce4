"""An entry's record in Redis: its verdict, and how far each sink has got. See docs/formats.md."""

from typing import Any

from msgspec import Struct, field

from pipeline.alerts.verdict import Verdict, read_verdict


class Progress(Struct, omit_defaults=True, gc=False):
    """How far one sink has got with one entry."""

    # This bit mask has the kinds of event that the sink has yet to accept.
    owed: int = 0
    tries: int = 0
    reply: str = ""
    # If this is set, it says why the sink gets no more tries.
    given_up: str = ""


class Record(Struct):
    # The broker first took the entry at this time, in ms.
    at: int
    # This message carries the entry. There is none while the entry is a dead letter.
    id: str | None = None
    raised: dict[str, Any] = field(default={}, name="verdict")
    sinks: dict[str, Progress] = {}
    parked: bool = False
    done: bool = False
    # So many dead letters keep this record alive.
    letters: int = 0
    # The entry was returned to the source's broker.
    rejected: bool = False
    # If the message is one replayed event and not an entry, these are that event's id and subject.
    event: str | None = None
    subject: str = ""
    # The silence with this id kept the entry from raising alerts.
    silence: str | None = None
    # If the entry's alerts are being replayed, this is its destination.
    replayed: str | None = None

    # Redis adds the remaining fields to its reply, and does not store them.

    # The entry was judged in this very call.
    is_new: bool = False
    # For a replay, this names the kinds of alert that the destination has had since it last
    # recovered. "*" stands for kinds that were not recorded.
    open_alerts: list[str] = []
    # By ordered sink, this has a mask of the kinds of alert that an earlier alert must go before.
    blocked_sinks: dict[str, int] = {}

    @property
    def verdict(self) -> Verdict:
        return read_verdict(self.raised)
