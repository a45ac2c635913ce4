"""Publishes many events at once on one channel. An event is accepted when RabbitMQ confirms it.

During a memory or disk alarm, RabbitMQ stops reading from the connection, and afterwards it takes
all that was written. Publishing an event again would make a duplicate. So the transport keeps the
connection and publishes nothing more, and the retry of a published event only waits for its
confirm.

RabbitMQ refuses a message that is too large, or whose topic is forbidden, by closing the channel.
The other messages on the channel then get no confirm, although they may have been queued, and their
retries would be duplicates too. So a message that is the largest so far, or the first with its
routing key, is published alone, as a trial.
"""

import re
import time
from collections.abc import Sequence

from msgspec import Struct

from pipeline.common.threads import Wakeup
from pipeline.events.envelope import topic_of
from pipeline.flow import NEVER
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.arrivals import LateArrivals
from pipeline.sinks.interface import TIMED_OUT, Sent
from pipeline.sinks.rabbitmq.session import CONFIRMED, Message, Session

_TOO_LARGE = re.compile(r"is larger than .*max size (\d+)")
_FORBIDDEN_TOPIC = re.compile(r"access to topic '(.*?)' in exchange")
_TIMEOUT_DURING_ALARM = 2.0  # An alarm that ends sooner than this fails no send.


class _Send(Struct, eq=False):
    batch: list[Event]
    started_at: float
    # A reused connection may have died while idle. If so, the send is repeated on a new one.
    is_on_reused_link: bool


class RabbitTransport:
    def __init__(
        self, url: str, ca_file: str, exchange: str, routing_key: str | None, timeout: float
    ) -> None:
        self._url = url
        self._ca_file = ca_file
        self._timeout = timeout
        self._exchange = exchange
        self._routing_key = routing_key
        self._wakeup = Wakeup()
        self._session: Session | None = None
        self._alarm = ""
        self._is_used = False
        # The oldest send comes first.
        self._in_flight: dict[Message, _Send] = {}
        self._sent: list[Sent] = []
        self._unpublished: dict[Message, None] = {}
        self._unconfirmed_count = 0
        # These were published, but an alarm outlasted their send. Their confirm may still come.
        self._blocked_by_event_id: dict[str, Message] = {}
        self._late_arrivals = LateArrivals()
        # RabbitMQ has answered trials of this size and with these routing keys.
        self._largest_known_size = 0
        self._known_routing_keys = set[str]()
        self._is_trial_in_flight = False

    def fileno(self) -> int:
        return self._wakeup.fileno()

    def wake_at(self) -> float:
        if self._sent:
            return -NEVER
        return next(
            (send.started_at + self._current_timeout() for send in self._in_flight.values()), NEVER
        )

    def start(self, batches: Sequence[list[Event]], now: float) -> None:
        is_reused = bool(self._session and self._session.has_answered)
        for batch in batches:
            (event,) = batch
            self._is_used = True
            if event.id in self._late_arrivals:
                self._late_arrivals.remove([event.id])
                self._sent.append((batch, CONFIRMED))
                continue
            message = self._blocked_by_event_id.pop(event.id, None)
            if message is None:
                key = topic_of(event.body) if self._routing_key is None else self._routing_key
                message = Message(event, key, len(event.body))
                self._unpublished[message] = None
            self._in_flight[message] = _Send(batch, now, is_reused)
        self._publish()

    def collect(self, now: float) -> list[Sent]:
        self._wakeup.clear()
        if session := self._session:
            # This is read before the answers, so that an answer just before the end is not missed.
            has_ended = session.has_ended()
            while session.answers:
                self._note_answer(*session.answers.popleft(), now)
            self._watch_alarm(session.link.alarm, now)
            oldest = next(iter(self._in_flight.values()), None)
            if has_ended or (oldest and oldest.started_at + self._timeout <= now):
                self._abandon_session(session, now, has_ended=has_ended)
            self._publish()
        sent = self._sent
        self._sent = []
        return sent

    def close_idle(self) -> None:
        if self._session and not (
            self._is_used or self._in_flight or self._unconfirmed_count or self._alarm
        ):
            self._session.link.close()
            self._session = None
        self._is_used = False
        self._late_arrivals.expire(time.monotonic())

    def _current_timeout(self) -> float:
        return min(self._timeout, _TIMEOUT_DURING_ALARM) if self._alarm else self._timeout

    def _publish(self) -> None:
        if not self._unpublished or self._alarm or self._is_trial_in_flight:
            return
        messages = list(self._unpublished)
        if need_trial := [message for message in messages if self._needs_trial(message)]:
            if self._unconfirmed_count:
                return
            messages = [max(need_trial, key=lambda m: m.size)]
            self._is_trial_in_flight = True
        for message in messages:
            del self._unpublished[message]
        self._unconfirmed_count += len(messages)
        if not self._session:
            self._session = Session(self._url, self._ca_file, self._exchange, self._wakeup.set)
        self._session.publish(messages)

    def _needs_trial(self, message: Message) -> bool:
        return (
            message.size > self._largest_known_size
            or message.routing_key not in self._known_routing_keys
        )

    def _note_answer(self, message: Message, result: Result, now: float) -> None:
        self._unconfirmed_count -= 1
        if self._is_trial_in_flight:
            self._largest_known_size = max(self._largest_known_size, message.size)
            self._is_trial_in_flight = False
            self._known_routing_keys.add(message.routing_key)
        if send := self._in_flight.pop(message, None):
            self._sent.append((send.batch, result))
        elif self._blocked_by_event_id.pop(message.event.id, None) and result is CONFIRMED:
            self._late_arrivals.add([message.event.id], now)

    def _watch_alarm(self, alarm: str, now: float) -> None:
        if self._alarm and not alarm:
            # RabbitMQ can read these only now, so their timeouts start again.
            for send in self._in_flight.values():
                send.started_at = now
        self._alarm = alarm
        if not alarm:
            return
        # THROTTLED does not count as a try, since it is RabbitMQ that asks logmq to wait.
        result = Result(Outcome.THROTTLED, f"blocked by RabbitMQ's alarm: {alarm}")
        for message in [
            m for m, s in self._in_flight.items() if s.started_at + self._current_timeout() <= now
        ]:
            self._sent.append((self._in_flight.pop(message).batch, result))
            if message in self._unpublished:
                del self._unpublished[message]
            else:
                self._blocked_by_event_id[message.event.id] = message

    def _abandon_session(self, session: Session, now: float, *, has_ended: bool) -> None:
        """Closes a session that has ended or timed out, and deals with its sends in flight.

        A send is repeated at once if another message caused the failure, or if a reused connection
        was lost. Every other send fails.
        """
        link = session.link
        sends = self._in_flight
        link.close()
        self._session = None
        self._in_flight = {}
        self._unpublished = {}
        self._blocked_by_event_id = {}
        self._alarm = ""
        self._unconfirmed_count = 0
        self._is_trial_in_flight = False
        cause = str(link.error()).removeprefix(f"{link.name}: ") if has_ended else ""
        too_large = _TOO_LARGE.search(cause)
        forbidden = _FORBIDDEN_TOPIC.search(cause)
        if too_large or forbidden:
            # RabbitMQ's limits may have changed, so the earlier trials no longer count.
            self._largest_known_size = 0
            self._known_routing_keys = set()
        to_repeat = []
        for message, send in sends.items():
            if too_large and message.size > int(too_large[1]):
                self._sent.append((send.batch, Result(Outcome.TOO_LARGE, cause)))
            elif forbidden and message.routing_key == forbidden[1]:
                self._sent.append((send.batch, Result(Outcome.REFUSED, cause)))
            elif too_large or forbidden or (send.is_on_reused_link and not link.code):
                to_repeat.append(send.batch)
            else:
                self._sent.append(
                    (send.batch, Result(Outcome.FAILED, cause) if cause else TIMED_OUT)
                )
        self.start(to_repeat, now)
