"""A Pub/Sub subscription as a type of source."""

from pipeline.clients.pubsub_address import SCHEME, check_pubsub, is_name
from pipeline.common.section import require
from pipeline.sources.interface import Consumer, QueueDepth, Room, Source


class PubSubSource(Source):
    OWN_KEYS = ("endpoint", "credentials", "credentials_file")
    why_uncounted = "Pub/Sub does not tell a subscriber its backlog"

    @property
    def name(self) -> str:
        return f"the Pub/Sub subscription {self._keys.url.removeprefix(SCHEME)}"

    def check(self, where: str) -> None:
        keys = self._keys
        require(keys.queue == "logmq", f"{where}.queue: a subscription is named by {where}.url")
        require(
            not keys.dead_letter_queue or is_name(keys.dead_letter_queue),
            f"{where}.dead_letter_queue: expected the name of a topic in the same project",
        )
        check_pubsub(keys, "subscription", where)

    def check_unused(self, where: str) -> None:
        is_pubsub = self._keys.url.startswith(SCHEME)
        require(not is_pubsub, f'{where}.url: for Pub/Sub, also set type = "pubsub"')

    def open(self, capacity: Room) -> Consumer:
        from pipeline.sources.pubsub.consumer import PubSubConsumer

        return PubSubConsumer(self._keys, capacity)

    def ask_depth(self) -> QueueDepth:
        from pipeline.sources.pubsub.consumer import ask_depth

        return ask_depth(self._keys)
