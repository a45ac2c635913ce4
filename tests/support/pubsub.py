"""Google's fake of Pub/Sub, on loopback. It dies with the process that made it."""

import itertools
import json
import os
from http.client import HTTPConnection

from tests.support.entries import to_bytes
from tests.support.programs import need
from tests.support.pubsub_fake.build import build
from tests.support.servers import spawn
from tests.support.waiting import accepts, eventually, spare_port

# The tests fork only to start a program, and gRPC's preparations for a fork can hang.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
os.environ["GRPC_VERBOSITY"] = "NONE"

EMULATOR = "PUBSUB_EMULATOR_HOST"
_numbers = itertools.count()


class PubSubServer:
    """It sets PUBSUB_EMULATOR_HOST, so that no client looks for Google or for credentials."""

    def __init__(self):
        from google.cloud import pubsub_v1

        self.port = spare_port()
        self.address = f"127.0.0.1:{self.port}"
        self._counts_port = spare_port()
        self.process = spawn([build(need("go")), self.address, f"127.0.0.1:{self._counts_port}"])
        eventually(lambda: accepts(self._counts_port))
        os.environ[EMULATOR] = self.address
        self.topics = pubsub_v1.PublisherClient()
        self.subscriptions = pubsub_v1.SubscriberClient()

    def close(self):
        self.process.kill()
        self.process.wait()

    def new_queue(self, deliveries=6):
        """After so many `deliveries` a message goes to its `dead` queue. None sets no limit."""
        queue = PubSubQueue(self, f"queue{next(_numbers)}")
        queue.dead.declare(None)
        queue.declare(deliveries)
        return queue

    def counts(self, topic):
        """Returns how often each message published to the topic was delivered and acked."""
        connection = HTTPConnection("127.0.0.1", self._counts_port)
        connection.request("GET", f"/?topic={topic}", headers={"Connection": "close"})
        with connection.getresponse() as reply:
            return json.load(reply)


class PubSubQueue:
    """A topic and its one subscription, which have the same name. A lease lasts 10 seconds."""

    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.topic = f"projects/shop/topics/{name}"
        self.subscription = f"projects/shop/subscriptions/{name}"
        # This serves as a sink's settings too.
        self.source = {"type": "pubsub", "url": f"pubsub://shop/{name}"}
        self._client = server.subscriptions
        self._is_declared = False

    @property
    def dead(self):
        return _DeadLetterQueue(self.server, f"{self.name}-dlq")

    def declare(self, deliveries=6):
        if self._is_declared:
            return
        table = {"name": self.subscription, "topic": self.topic, "ack_deadline_seconds": 10}
        if deliveries:
            policy = {"dead_letter_topic": self.dead.topic, "max_delivery_attempts": deliveries}
            table["dead_letter_policy"] = policy
        self.server.topics.create_topic(name=self.topic)
        self._client.create_subscription(table)
        self._is_declared = True

    def unsubscribe(self):
        self._client.delete_subscription(subscription=self.subscription)

    def delete(self):
        self.unsubscribe()
        self.server.topics.delete_topic(topic=self.topic)
        self._is_declared = False

    def is_usable(self):
        return self._client.get_subscription(subscription=self.subscription)

    def publish(self, entries):
        futures = [self.server.topics.publish(self.topic, to_bytes(entry)) for entry in entries]
        for future in futures:
            future.result(60)

    def waiting(self):
        """Returns the number of messages that are not acked, leased or not."""
        return sum(not message["acks"] for message in self.server.counts(self.topic))

    def deliveries(self):
        return [message["deliveries"] for message in self.server.counts(self.topic)]

    def end_leases(self, ack_ids):
        if ack_ids:
            request = {"subscription": self.subscription, "ack_ids": ack_ids}
            self._client.modify_ack_deadline(request | {"ack_deadline_seconds": 0})

    def take(self):
        received = self._pull()
        if received:
            ack_ids = [each.ack_id for each in received]
            self._client.acknowledge(subscription=self.subscription, ack_ids=ack_ids)
        return [each.message.data for each in received]

    def _pull(self):
        request = {"subscription": self.subscription, "max_messages": 10**6}
        received = self._client.pull(request, timeout=60).received_messages
        # The fake delivers in no order, but numbers its messages as they are published.
        return sorted(received, key=lambda each: int(each.message.message_id.removeprefix("m")))


class _DeadLetterQueue(PubSubQueue):
    def waiting(self):
        """The fake keeps no counts for the messages that it forwards, so this pulls them."""
        ack_ids = [each.ack_id for each in self._pull()]
        self.end_leases(ack_ids)
        return len(ack_ids)
