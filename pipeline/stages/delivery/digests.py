"""Decides which of a sink's alerts go out singly, and which are gathered into a digest.

A gathered alert is parked until its digest is due, like any deferred event. So a storm takes up no
room in the window, and a crash loses none of it. What then comes back is sent as one message.
"""

from collections import deque

from pipeline.alerts.verdict import WIDESPREAD_BITS
from pipeline.events.envelope import ATTEMPT, kind_of_id
from pipeline.flow import NEVER
from pipeline.flow.work import GATHERED, Event, Outcome, Result, SinkEvents

# Alerts come back in several pages. The digest goes once none has come for this long.
_PAUSE = 0.3
# If they keep coming, the digest goes this long after the first came back.
_MAX_WAIT = 3.0


class Digests:
    def __init__(self, after: int, window: float) -> None:
        self._after = after
        self._window = window
        # This has the time and the id of each of the latest alerts that the sink was told of.
        self._told: deque[tuple[float, str]] = deque(maxlen=after)
        self._gathered_count = 0
        self._gathered_until = NEVER
        self._returned: list[Event] = []
        self._first_return = NEVER
        self.send_at = NEVER

    def sort(self, offered: SinkEvents, now: float) -> tuple[SinkEvents, list[Event]]:
        """Returns the events to send as usual, and those to defer with `deferral`.

        Alerts that have come back for their digest are kept until `send_at`.
        """
        # The digest counts from when it is due, or new alerts could slip out before it is back.
        if now >= self._gathered_until:
            self._told += [(self._gathered_until, "")] * min(self._gathered_count, self._after)
            self._gathered_count = 0
            self._gathered_until = NEVER
        usual = SinkEvents(probes=offered.probes)
        gathered: list[Event] = []
        for event in offered.for_digest:
            if _is_gatherable(event):
                self._keep(event, now)
            else:
                usual.retries.append(event)
        # An entry is parked as a whole, so one that tells of a widespread failure is not gathered.
        events = offered.retries + offered.fresh
        exempt_keys = {event.ref.key for event in events if event.ref.kind & WIDESPREAD_BITS}
        for given, to_send in ((offered.retries, usual.retries), (offered.fresh, usual.fresh)):
            for event in given:
                is_exempt = event.ref.key in exempt_keys or not _is_gatherable(event)
                (to_send if is_exempt or self._admit(event, now) else gathered).append(event)
        return usual, gathered

    def count_gathered(self, now: float) -> int:
        return (self._gathered_count if now < self._gathered_until else 0) + len(self._returned)

    def deferral(self, now: float) -> Result:
        return Result(Outcome.DEFERRED, GATHERED, self._gathered_until - now)

    def take(self) -> list[Event]:
        """Returns the alerts that have come back, which make one digest."""
        returned = self._returned
        self._returned = []
        self._first_return = NEVER
        self.send_at = NEVER
        return returned

    def _keep(self, event: Event, now: float) -> None:
        self._returned.append(event)
        self._told.append((now, ""))
        self._first_return = min(self._first_return, now)
        self.send_at = min(now + _PAUSE, self._first_return + _MAX_WAIT)

    def _admit(self, event: Event, now: float) -> bool:
        """Returns whether the alert may be a message of its own."""
        if any(id_ == event.id for _, id_ in self._told):
            return True  # This is a retry of such a message.
        if not self._gathered_count:
            free_at = self._told[0][0] + self._window if len(self._told) == self._after else now
            if free_at <= now:
                self._told.append((now, event.id))
                return True
            self._gathered_until = free_at
        self._gathered_count += 1
        return False


def _is_gatherable(event: Event) -> bool:
    # The id tells the kind even for an event that is replayed from a disk buffer's dead letter.
    return not kind_of_id(event.id) & (ATTEMPT | WIDESPREAD_BITS)
