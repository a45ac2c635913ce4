"""Connects one delivery process to the pacer that all of a sink's processes share."""

from pipeline.flow import NEVER
from pipeline.flow.pace.rule import Ask, Pacer


class PaceLink:
    """Gathers replies until the next call to the pacer, and keeps the pacer's latest `grant`."""

    def __init__(self, pacer: Pacer, process: int) -> None:
        self._pacer = pacer
        self._next_ask = Ask(process)
        self._got_less_than_wanted = False
        self.grant = pacer.ask(self._next_ask, -NEVER)

    def note_accepted(self, sent_at: list[float]) -> None:
        self._next_ask.accepted += sent_at

    def note_refused(self, sent_at: list[float], repeats: int, reply: str) -> None:
        self._next_ask.refused += sent_at
        self._next_ask.repeats += repeats
        self._next_ask.refusal = reply.partition(":")[0]

    def ask(self, wanted: int, in_flight: int, now: float) -> int:
        """Returns how many requests may start.

        A call to a shared pacer takes a lock, so the call is skipped when this process wants
        nothing and has nothing to report.
        """
        ask = self._next_ask
        has_news = (
            ask.accepted or ask.refused or ask.in_flight != in_flight or self._got_less_than_wanted
        )
        return self.refresh(wanted, in_flight, now) if wanted or has_news else 0

    def refresh(self, wanted: int, in_flight: int, now: float) -> int:
        """Works like `ask`, but always calls the pacer, and so always refreshes `grant`."""
        self._next_ask.wanted = wanted
        self._next_ask.in_flight = in_flight
        self.grant = self._pacer.ask(self._next_ask, now)
        self._next_ask = Ask(self._next_ask.process, in_flight=in_flight + self.grant.count)
        self._got_less_than_wanted = self.grant.count < wanted
        return self.grant.count
