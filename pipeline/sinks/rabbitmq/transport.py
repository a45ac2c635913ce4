"""Publishes many events at once on one channel. Each counts once RabbitMQ has confirmed it.

Under an alarm RabbitMQ stops reading, and later takes all that was written. So the connection is
kept, nothing more is written, and the retry of what was written only waits for its confirm.

RabbitMQ refuses a message that is too large, or whose topic is forbidden, by closing the channel.
The others on it then go unconfirmed, though they may have been queued. So a message goes alone if
it is the largest yet, or the first with its routing key.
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
_ALARM_PATIENCE = 2.0  # A shorter alarm fails no send.


class _Send(Struct, eq=False):
    batch: list[Event]
    began: float
    is_on_kept_link: bool  # Then it is made again on a new one, if it gets no answer.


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
        self._open: dict[Message, _Send] = {}  # the oldest first
        self._sent: list[Sent] = []
        self._unpublished: dict[Message, None] = {}
        self._unanswered = 0
        self._blocked: dict[str, Message] = {}  # by event id: published, but its send has ended
        self._late = LateArrivals()
        # RabbitMQ has answered for messages this large, and with these routing keys.
        self._largest = 0
        self._known_keys = set[str]()
        self._is_trying = False

    def fileno(self) -> int:
        return self._wakeup.fileno()

    def wake_at(self) -> float:
        if self._sent:
            return -NEVER
        return next((send.began + self._patience() for send in self._open.values()), NEVER)

    def start(self, batches: Sequence[list[Event]], now: float) -> None:
        is_kept = bool(self._session and self._session.has_answered)
        for batch in batches:
            (event,) = batch
            self._is_used = True
            if event.id in self._late:
                self._late.remove([event.id])
                self._sent.append((batch, CONFIRMED))
                continue
            if (message := self._blocked.pop(event.id, None)) is None:
                key = topic_of(event.body) if self._routing_key is None else self._routing_key
                self._unpublished[message := Message(event, key, len(event.body))] = None
            self._open[message] = _Send(batch, now, is_kept)
        self._publish()

    def collect(self, now: float) -> list[Sent]:
        self._wakeup.clear()
        if session := self._session:
            has_ended = session.has_ended()  # It is read first, so that no answer is missed.
            while session.answers:
                self._note_answer(*session.answers.popleft(), now)
            self._watch_alarm(session.link.alarm, now)
            oldest = next(iter(self._open.values()), None)
            if has_ended or (oldest and oldest.began + self._timeout <= now):
                self._give_up(session, now, has_ended=has_ended)
            self._publish()
        sent = self._sent
        self._sent = []
        return sent

    def close_idle(self) -> None:
        if self._session and not (self._is_used or self._open or self._unanswered or self._alarm):
            self._session.link.close()
            self._session = None
        self._is_used = False
        self._late.expire(time.monotonic())

    def _patience(self) -> float:
        return min(self._timeout, _ALARM_PATIENCE) if self._alarm else self._timeout

    def _publish(self) -> None:
        if not self._unpublished or self._alarm or self._is_trying:
            return
        messages = list(self._unpublished)
        if untried := [message for message in messages if self._is_untried(message)]:
            if self._unanswered:
                return
            messages = [max(untried, key=lambda m: m.size)]
            self._is_trying = True
        for message in messages:
            del self._unpublished[message]
        self._unanswered += len(messages)
        if not self._session:
            self._session = Session(self._url, self._ca_file, self._exchange, self._wakeup.set)
        self._session.publish(messages)

    def _is_untried(self, message: Message) -> bool:
        return message.size > self._largest or message.routing_key not in self._known_keys

    def _note_answer(self, message: Message, result: Result, now: float) -> None:
        self._unanswered -= 1
        if self._is_trying:
            self._largest = max(self._largest, message.size)
            self._is_trying = False
            self._known_keys.add(message.routing_key)
        if send := self._open.pop(message, None):
            self._sent.append((send.batch, result))
        elif self._blocked.pop(message.event.id, None) and result is CONFIRMED:
            self._late.add([message.event.id], now)

    def _watch_alarm(self, alarm: str, now: float) -> None:
        if self._alarm and not alarm:
            for send in self._open.values():  # Only now can RabbitMQ read them.
                send.began = now
        self._alarm = alarm
        if not alarm:
            return
        # It spends no try, since it is RabbitMQ that asks for none to be made.
        result = Result(Outcome.THROTTLED, f"blocked by RabbitMQ's alarm: {alarm}")
        for message in [m for m, s in self._open.items() if s.began + self._patience() <= now]:
            self._sent.append((self._open.pop(message).batch, result))
            if message in self._unpublished:
                del self._unpublished[message]
            else:
                self._blocked[message.event.id] = message

    def _give_up(self, session: Session, now: float, *, has_ended: bool) -> None:
        """Ends every open send, or starts it again if the failure says nothing about it."""
        link = session.link
        sends = self._open
        link.close()
        self._session = None
        self._open = {}
        self._unpublished = {}
        self._blocked = {}
        self._alarm = ""
        self._unanswered = 0
        self._is_trying = False
        cause = str(link.error()).removeprefix(f"{link.name}: ") if has_ended else ""
        too_large = _TOO_LARGE.search(cause)
        forbidden = _FORBIDDEN_TOPIC.search(cause)
        if too_large or forbidden:  # What RabbitMQ allows may have changed.
            self._largest = 0
            self._known_keys = set()
        again = []
        for message, send in sends.items():
            if too_large and message.size > int(too_large[1]):
                self._sent.append((send.batch, Result(Outcome.TOO_LARGE, cause)))
            elif forbidden and message.routing_key == forbidden[1]:
                self._sent.append((send.batch, Result(Outcome.REFUSED, cause)))
            elif too_large or forbidden or (send.is_on_kept_link and not link.code):
                again.append(send.batch)
            else:
                self._sent.append(
                    (send.batch, Result(Outcome.FAILED, cause) if cause else TIMED_OUT)
                )
        self.start(again, now)
