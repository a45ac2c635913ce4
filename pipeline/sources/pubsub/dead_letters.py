"""Finds a subscription's dead-letter topic, and publishes rejected messages to it.

Pub/Sub cannot reject a message. A nack only uses up one delivery, and after the last one Pub/Sub
forwards the message only if its own service account has been granted two roles. So logmq publishes
the message itself. The calls block, and any thread may make them.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.clients.failures import DeniedError
from pipeline.clients.pubsub_client import PubSubClient
from pipeline.clients.pubsub_topic import Topic
from pipeline.errors import LogmqError, NeedsPersonError
from pipeline.sources.interface import SILENCE_TIMEOUT
from pipeline.sources.keys import SourceKeys
from pipeline.sources.pubsub.subscription import Subscription


class Found(NamedTuple):
    topic: Topic | None = None
    # If there is a dead-letter topic that logmq cannot use, this says what to do.
    problem: str = ""


class DeadLetters:
    def __init__(self, client: PubSubClient, subscription: Subscription, keys: SourceKeys) -> None:
        self._client = client
        self._subscription = subscription
        self._when_full = keys.when_full
        _, project, _, name = subscription.path.split("/")
        topic = keys.dead_letter_queue
        self._named_path = f"projects/{project}/topics/{topic}" if topic else ""
        # Pub/Sub adds these to the messages that it forwards. They also let a body be empty.
        self._attributes = {
            "CloudPubSubDeadLetterSourceSubscription": name,
            "CloudPubSubDeadLetterSourceSubscriptionProject": project,
        }

    def find(self) -> Found:
        """Looks for a topic that will keep rejected messages. Raises OutageError."""
        if self._when_full == "block":
            return Found()
        path = self._subscription.dead_letter_topic() or self._named_path
        if not path:
            return Found()
        topic = Topic(self._client, path, "source.dead_letter_queue")
        try:
            self._require_subscription(topic)
            topic.check_publishing(SILENCE_TIMEOUT)
        except NeedsPersonError as error:
            return Found(problem=str(error))
        return Found(topic)

    def publish(self, topic: Topic, bodies: Sequence[bytes]) -> list[LogmqError | None]:
        """Publishes a group from `group_for_calls`, and returns an error or None for each body."""
        try:
            # The subscription may have been deleted since the topic was found.
            self._require_subscription(topic)
        except LogmqError as error:
            return [error] * len(bodies)
        return list(topic.publish(bodies, time.monotonic() + SILENCE_TIMEOUT, self._attributes))

    def _require_subscription(self, topic: Topic) -> None:
        """Raises OutageError if the topic has no subscription, and so would keep nothing."""
        try:
            paths = topic.subscriptions(SILENCE_TIMEOUT)
        except DeniedError:
            # By this setting, the operator promises that the topic has a subscription.
            if self._when_full == "reject":
                return
            raise NeedsPersonError(
                f"logmq may not list the subscriptions of {topic.name}",
                'grant roles/pubsub.viewer on it, or set source.when_full = "reject" if it has one',
            ) from None
        if self._subscription.path in paths:
            raise NeedsPersonError(f"{topic.name} feeds the source", "choose another topic")
        if not paths:
            raise NeedsPersonError(f"{topic.name} has no subscription", "create one")
