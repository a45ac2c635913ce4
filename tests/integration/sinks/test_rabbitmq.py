"""The RabbitMQ sink under alarms and refusals, and with other clients' URLs."""

import time
from pathlib import Path

import pytest

from pipeline.flow.work import Outcome
from pipeline.sinks.rabbitmq.settings import RabbitSettings
from tests.support.proxy import Relay
from tests.support.sending import batch_of, collect, outcomes, sender


def event(name, topic="t"):
    return f'{{"id":"{name}","topic":"{topic}"}}'.encode()


class CountingRelay(Relay):
    connections = 0

    def _directions(self, client, server):
        self.connections += 1
        return super()._directions(client, server)


def test_under_an_alarm_it_keeps_one_connection_and_publishes_each_event_once(own, rabbit):
    queue = rabbit.new_queue()
    relay = own(CountingRelay(rabbit.port))
    sink = RabbitSettings("s", url=rabbit.url_at(relay.port), routing_key=queue.name, timeout=10)
    transport = sink.open(10)

    def send(*names):
        transport.start([batch_of(event(name)) for name in names], time.monotonic())
        results = {result for _, result in collect(transport, len(names))}
        return [(result.outcome, result.reply) for result in results]

    assert send("a") == [(Outcome.ACCEPTED, "confirmed")]
    with rabbit.alarm():
        for names in ("bcd", "bce"):
            assert send(*names) == [(Outcome.THROTTLED, "blocked by RabbitMQ's alarm: low on disk")]
            transport.close_idle()
            transport.close_idle()
    assert send(*"be") == send(*"cd") == [(Outcome.ACCEPTED, "confirmed")]
    assert sorted(queue.take()) == [event(name) for name in "abcde"] and relay.connections == 1


def test_a_message_that_closes_the_channel_causes_no_duplicates(rabbit):
    queue = rabbit.new_queue()
    queue.bind(queue.name)
    rabbit.evaluate(
        'rabbit_auth_backend_internal:set_topic_permissions(<<"logmq">>, <<"/">>, '
        f'<<"{queue.name}">>, <<"^t$">>, <<".*">>, <<"tests">>).'
    )
    good = [event(n) for n in range(200)]
    bad = [event("x", "forbidden"), event("y") + b" " * rabbit.MAX_MESSAGE]
    sink = RabbitSettings("s", url=rabbit.url, exchange=queue.name, timeout=60)
    found = outcomes(sink, *good[:100], *bad, *good[100:])
    assert found[100:102] == [Outcome.REFUSED, Outcome.TOO_LARGE]
    assert found.count(Outcome.ACCEPTED) == 200 and sorted(queue.take()) == sorted(good)


def reply_from(url, queue, **settings):
    sink = RabbitSettings("s", url=url, routing_key=queue.name, timeout=30, **settings)
    sink.validate("s")
    return sender(sink)().reply


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("127.0.0.1", ""),
        ("amqp", "AMQP"),
        ("", "?frame_max=8192&x=1"),
        ("", "?auth_mechanism=amqplain"),
    ],
)
def test_a_url_that_the_go_client_accepts_works(rabbit, old, new):
    url = rabbit.url.replace(old, new) if old else rabbit.url + new
    assert reply_from(url, rabbit.new_queue()) == "confirmed"


def test_a_client_certificate_signs_in_and_its_loss_is_a_failed_send(rabbit):
    queue = rabbit.new_queue()
    file = rabbit.certificates.issue("logmq", "client.pem")
    url = f"amqps://127.0.0.1:{rabbit.tls_port}?certfile={file}&auth_mechanism=external"
    assert reply_from(url, queue, ca_file=rabbit.certificates.root) == "confirmed"
    Path(file).unlink()
    result = sender(RabbitSettings("s", url=url, routing_key=queue.name))()
    assert result.outcome is Outcome.FAILED and "restore the files" in result.reply
