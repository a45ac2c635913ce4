"""Tests the behaviour that only the RabbitMQ and SQS sinks have."""

import json

from pipeline.flow.work import Outcome
from pipeline.sinks.rabbitmq.settings import RabbitSettings
from pipeline.sinks.sqs.settings import SqsSettings
from tests.support.proxy import Relay
from tests.support.sending import outcomes, sender


def event(topic, filling=""):
    return b'{"id":"e","topic":"%b","text":"%b"}' % (topic.encode(), filling.encode())


def test_the_topic_is_the_routing_key_and_only_the_unroutable_fail(rabbit):
    queue = rabbit.new_queue()
    queue.bind(queue.name, "alert.#")
    settings = RabbitSettings(name="s", url=rabbit.url, exchange=queue.name)
    found = outcomes(settings, *[event("attempt.failed"), event("alert.a.b")] * 3)
    assert found == [Outcome.FAILED, Outcome.ACCEPTED] * 3
    (method, properties, _), *_ = queue.take_with_details()
    assert (method.routing_key, properties.delivery_mode) == ("alert.a.b", 2)


def test_a_missing_exchange_is_named_and_may_come_later(rabbit):
    queue = rabbit.new_queue()
    send = sender(RabbitSettings(name="s", url=rabbit.url, exchange=queue.name))
    assert f"no exchange '{queue.name}'" in send(event("t")).reply
    queue.bind(queue.name)
    assert send(event("t")).outcome is Outcome.ACCEPTED


def test_a_message_too_large_for_rabbitmq_fails_alone(rabbit):
    queue = rabbit.new_queue()
    settings = RabbitSettings(name="s", url=rabbit.url, routing_key=queue.name, timeout=60)
    found = outcomes(settings, event("t"), event("t", "x" * rabbit.MAX_MESSAGE), event("t"))
    assert found == [Outcome.ACCEPTED, Outcome.TOO_LARGE, Outcome.ACCEPTED]


def test_a_kept_connection_that_is_cut_or_silent_costs_no_try(own, rabbit):
    queue = rabbit.new_queue()
    relay = own(Relay(rabbit.port))
    url = rabbit.url_at(relay.port)
    send = sender(RabbitSettings(name="s", url=url, routing_key=queue.name, timeout=2))
    for fault in (relay.cut, relay.mute, relay.cut):
        assert send(event("t")).outcome is Outcome.ACCEPTED
        fault()
    assert queue.waiting() == 3


def sqs_sink(queue):
    return SqsSettings(name="s", url=queue.url, timeout=60, **queue.server.KEYS)


def test_a_message_too_large_for_sqs_fails_alone(sqs):
    queue = sqs.new_queue(MaximumMessageSize="2000")
    bodies = [event("t"), event("t", "x" * 3000), event("t", "x" * 2**20), event("t", "\uffff")]
    found = outcomes(sqs_sink(queue), *bodies)
    assert found == [Outcome.ACCEPTED, Outcome.TOO_LARGE, Outcome.TOO_LARGE, Outcome.ACCEPTED]
    texts = {json.loads(body.decode("ascii"))["text"] for body in queue.take()}
    assert texts == {"", "\uffff"}


def test_a_fifo_queue_drops_a_repeat(sqs):
    queue = sqs.new_queue(None, ".fifo", FifoQueue="true")
    send = sender(sqs_sink(queue))
    assert [send(event("t")).outcome for _ in range(2)] == [Outcome.ACCEPTED] * 2
    assert queue.take() == [event("t")]
