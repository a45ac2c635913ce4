"""Consumes a Pub/Sub subscription, and keeps extending the leases of the messages it holds."""

import contextlib
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from pipeline.clients.pubsub_address import path_of
from pipeline.clients.pubsub_client import PubSubClient
from pipeline.clients.pubsub_topic import Topic, group_for_calls
from pipeline.common.groups import pop_group
from pipeline.common.threads import within
from pipeline.errors import LogmqError, NeedsPersonError, OutageError
from pipeline.flow import NEVER
from pipeline.flow.relay import Held
from pipeline.sources.interface import (
    BACKOFF_AFTER_FAULT,
    SILENCE_TIMEOUT,
    Arrivals,
    QueueDepth,
    Room,
)
from pipeline.sources.keys import SourceKeys
from pipeline.sources.polling import CLOSE_TIMEOUT, PollingConsumer
from pipeline.sources.pubsub.dead_letters import DeadLetters, Found
from pipeline.sources.pubsub.demand import MAX_PULLS, Demand
from pipeline.sources.pubsub.leases import LEASE_SECONDS, Lease, Leases
from pipeline.sources.pubsub.subscription import (
    MAX_ACK_IDS,
    Subscription,
)

_MAX_ACKS = 4
_MAX_EXTENSIONS = 32
# Every call that may be open has a thread, so no extension waits behind a pull. One call looks for
# the dead-letter topic, and one publishes to it.
_THREADS = MAX_PULLS + _MAX_ACKS + _MAX_EXTENSIONS + 2
_CHECK_TIMEOUT = 3 * SILENCE_TIMEOUT
_FIND_INTERVAL = 30.0
# Each rejection lists the topic's subscriptions, and a project's quota is 100 such calls a second.
_REJECT_INTERVAL = 0.05
# A pull may find nothing although messages wait, so the subscription counts as empty only after
# pulls have found nothing for this many seconds.
_EMPTY_AFTER = 2.0


class _Pulled(NamedTuple):
    leases: list[Lease]
    # These ack ids still have only the subscription's own deadline.
    unextended: set[str]


def ask_depth(keys: SourceKeys) -> QueueDepth:
    """Checks the subscription without taking a message. Pub/Sub gives no counts."""
    subscription = Subscription(PubSubClient(keys, "source"), path_of(keys.url, "subscription"))

    def check() -> None:
        subscription.check()
        # Google may refuse the made-up ack id of `check` before it looks for the subscription.
        subscription.dead_letter_topic()

    try:
        within(_CHECK_TIMEOUT, check)
    except TimeoutError as error:
        raise OutageError(f"{subscription.name}: {error}") from None
    return QueueDepth(0, at=time.monotonic(), is_counted=False)


class PubSubConsumer(PollingConsumer):
    max_hold_seconds = NEVER  # A lease can be extended for as long as Pub/Sub keeps the message.

    def __init__(self, keys: SourceKeys, capacity: Room) -> None:
        client = PubSubClient(keys, "source")
        self._subscription = Subscription(client, path_of(keys.url, "subscription"))
        super().__init__(self._subscription.name, _THREADS)
        self._dead_letters = DeadLetters(client, self._subscription, keys)
        self._dead_letter_topic: Topic | None = None
        self._has_sought_topic = False
        self._capacity = capacity
        self._demand = Demand()
        self._leases = Leases()
        self._empty_since = NEVER
        self._to_ack: deque[Lease] = deque()

    @property
    def can_reject(self) -> bool:
        return self._dead_letter_topic is not None

    def step(self, now: float, room: Room, *, taking: bool) -> Arrivals:
        calls = self._calls
        calls.collect(now)
        self._extend(now)
        self._finish(now)
        self._find_dead_letter_topic(now)
        # While acks or extensions fail, leases lapse, and each pull would use up more deliveries.
        can_hold = not calls.errors.keys() & {"ack", "extend"}
        if taking and can_hold and self._has_sought_topic:
            self._pull(now)
        arrivals = self._end_step(now)
        if self.outage:
            self.depth = None
            self._empty_since = NEVER
        return arrivals

    def ack(self, messages: Sequence[Held], now: float) -> None:
        self._to_ack += [message.tag for message in messages]
        self._finish(now)

    def is_quiet(self) -> bool:
        return not (self._calls.open["pull"] or self._arrived or self._is_finishing())

    def close(self) -> None:
        """Sends the last acks, and nacks the rest so that no one waits for their leases to end."""
        self._finish_before_close(self._is_finishing)
        ack_ids = [lease.ack_id for lease in self._leases]
        with contextlib.suppress(OutageError, TimeoutError):
            within(CLOSE_TIMEOUT / 2, partial(self._subscription.set_deadline, ack_ids, 0))

    def _max_silence(self) -> float:
        # Each call has a timeout, but the search for credentials has none.
        return self._subscription.pull_seconds + 2 * SILENCE_TIMEOUT

    def _is_finishing(self) -> bool:
        is_open = self._calls.open
        return bool(self._to_ack or self._to_reject or is_open["ack"] or is_open["reject"])

    def _pull(self, now: float) -> None:
        # The source's own `room` leaves out the messages whose acks Pub/Sub has yet to accept.
        capacity = self._capacity
        free = Room(capacity.count - len(self._leases), capacity.bytes - self._leases.bytes)
        while self._calls.may_start("pull", now, self._demand.max_pulls):
            count = self._demand.start_pull(free)
            if not count:
                return
            self._calls.start(
                "pull",
                partial(_pull_and_extend, self._subscription, count),
                then=partial(self._note_pulled, count, now),
                otherwise=partial(self._demand.end_pull, count),
            )

    def _note_pulled(self, count: int, asked_at: float, pulled: _Pulled) -> None:
        now = time.monotonic()
        size = sum([len(lease.body) for lease in pulled.leases])
        self._demand.end_pull(count, received=len(pulled.leases), received_bytes=size)
        for new in pulled.leases:
            lease = self._leases.add(new, now)
            if lease is new:
                self._arrived.append(Held(lease, lease.body))
            if lease.ack_id in pulled.unextended:
                self._leases.make_due([lease])
        if pulled.leases:
            self.depth = None
            self._empty_since = NEVER
            return
        self._empty_since = min(self._empty_since, asked_at)
        if asked_at >= self._empty_since + _EMPTY_AFTER:
            self.depth = QueueDepth(0, held=len(self._leases), at=asked_at, is_counted=False)

    def _extend(self, now: float) -> None:
        while self._calls.may_start("extend", now, _MAX_EXTENSIONS):
            leases = self._leases.take_due(now, MAX_ACK_IDS)
            if not leases:
                return
            ack_ids = [lease.ack_id for lease in leases]
            self._calls.start(
                "extend",
                partial(self._subscription.set_deadline, ack_ids, LEASE_SECONDS),
                then=partial(self._note_extended, leases),
                otherwise=partial(self._leases.make_due, leases),
            )

    def _note_extended(self, leases: list[Lease], to_retry: set[str]) -> None:
        if to_retry:
            self._leases.make_due(lease for lease in leases if lease.ack_id in to_retry)
            self._calls.pause("extend", time.monotonic() + BACKOFF_AFTER_FAULT)

    def _finish(self, now: float) -> None:
        while self._to_ack and self._calls.may_start("ack", now, _MAX_ACKS):
            leases = pop_group(self._to_ack, MAX_ACK_IDS)
            ack_ids = [lease.ack_id for lease in leases]
            self._calls.start(
                "ack",
                partial(self._subscription.ack, ack_ids),
                then=partial(self._note_acked, leases, ack_ids),
                otherwise=partial(self._to_ack.extend, leases),
            )
        if self._dead_letter_topic is None:
            self._hand_back_rejects()
        elif self._to_reject and self._calls.may_start("reject", now, 1):
            self._publish_rejects(self._dead_letter_topic, now)

    def _note_acked(self, leases: list[Lease], ack_ids: list[str], to_retry: set[str]) -> None:
        for lease, ack_id in zip(leases, ack_ids, strict=True):
            # If the message was delivered again meanwhile, only its new ack id is sure to work.
            if ack_id in to_retry or ack_id != lease.ack_id:
                self._to_ack.append(lease)
            else:
                self._leases.remove(lease)
        if to_retry:
            self._calls.pause("ack", time.monotonic() + BACKOFF_AFTER_FAULT)

    def _find_dead_letter_topic(self, now: float) -> None:
        def note_failure() -> None:
            self._has_sought_topic = True

        if self._calls.may_start("find", now, 1):
            self._calls.start("find", self._dead_letters.find, self._note_topic, note_failure)

    def _note_topic(self, found: Found) -> None:
        self._has_sought_topic = True
        self._dead_letter_topic = found.topic
        self.why_cannot_reject = found.problem
        self._calls.pause("find", time.monotonic() + _FIND_INTERVAL)

    def _publish_rejects(self, topic: Topic, now: float) -> None:
        sized = ((message, len(message.body)) for message in self._to_reject)
        group = pop_group(self._to_reject, len(next(group_for_calls(sized))))
        call = partial(self._dead_letters.publish, topic, [message.body for message in group])
        self._calls.start("reject", call, partial(self._note_published, group))
        self._calls.pause("reject", now + _REJECT_INTERVAL)

    def _note_published(self, group: list[Held], errors: list[LogmqError | None]) -> None:
        for message, error in zip(group, errors, strict=True):
            if error is None:
                self._to_ack.append(message.tag)
                self._rejected.append(message)
            elif isinstance(error, NeedsPersonError):
                self._to_reject.append(message)
                self._note_topic(Found(problem=str(error)))
            elif isinstance(error, OutageError):
                self._to_reject.append(message)
                self._calls.fail("reject", error)
            else:
                # The topic refuses this one message. Its lease lapses, and Pub/Sub still has it.
                self._leases.remove(message.tag)


def _pull_and_extend(subscription: Subscription, count: int) -> _Pulled:
    """Pulls messages, and at once extends their leases, which may be as short as 10 seconds."""
    leases = subscription.pull(count)
    ack_ids = [lease.ack_id for lease in leases]
    try:
        return _Pulled(leases, subscription.set_deadline(ack_ids, LEASE_SECONDS))
    except OutageError:
        return _Pulled(leases, set(ack_ids))
