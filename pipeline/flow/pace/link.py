"""One process's side of a sink's pace: what it has yet to tell, and what it was last told."""

from pipeline.flow import NEVER
from pipeline.flow.pace.rule import Ask, Pacer


class PaceLink:
    def __init__(self, pacer: Pacer, process: int) -> None:
        self._pacer = pacer
        self._ask = Ask(process)
        self._was_wanting = False
        self.grant = pacer.ask(self._ask, -NEVER)

    def note_accepted(self, sent_at: list[float]) -> None:
        self._ask.accepted += sent_at

    def note_refused(self, sent_at: list[float], repeats: int, reply: str) -> None:
        self._ask.refused += sent_at
        self._ask.repeats += repeats
        self._ask.refusal = reply.partition(":")[0]

    def ask(self, wanted: int, in_flight: int, now: float) -> int:
        """Returns how many requests may start. With nothing to say, it spares itself the call."""
        ask = self._ask
        has_news = ask.accepted or ask.refused or ask.in_flight != in_flight or self._was_wanting
        return self.ask_anyway(wanted, in_flight, now) if wanted or has_news else 0

    def ask_anyway(self, wanted: int, in_flight: int, now: float) -> int:
        self._ask.wanted = wanted
        self._ask.in_flight = in_flight
        self.grant = self._pacer.ask(self._ask, now)
        self._ask = Ask(self._ask.process, in_flight=in_flight + self.grant.count)
        self._was_wanting = self.grant.count < wanted
        return self.grant.count
