import json
import time

import pytest
from grpc import StatusCode

from pipeline.errors import NeedsPersonError, OutageError
from pipeline.sources.interface import Room
from pipeline.sources.pubsub import leases, subscription
from pipeline.sources.settings import SourceSettings, source_of
from tests.support.consuming import Source
from tests.support.proxy import Relay
from tests.support.pubsub_gate import PUBLISHER, SECRET, SUBSCRIBER, VIEWER, Refusal

BODIES = [b"a", b"b", b"c"]


@pytest.fixture
def gate(pubsub_gate):
    return pubsub_gate


@pytest.fixture
def queue(pubsub):
    return pubsub.new_queue()


@pytest.fixture
def settings(queue, gate):
    return lambda **changes: SourceSettings(**queue.source | gate.settings | changes)


def refusing(method, code, text="not now"):
    def before(called, request):
        if called == method:
            raise Refusal(code, text)

    return before


def ack_all(source, queue, messages):
    source.consumer.ack(messages, time.monotonic())
    source.until(lambda: not queue.waiting())
    source.until(source.consumer.is_quiet, taking=False)


def test_the_subscriber_role_is_enough_and_the_check_takes_no_message(settings, gate, queue):
    gate.allowed = SUBSCRIBER
    queue.publish(BODIES)
    assert not source_of(settings()).ask_depth().is_counted and queue.deliveries() == [0, 0, 0]
    source = Source(settings())
    ack_all(source, queue, source.take(3))
    assert queue.deliveries() == [1, 1, 1] and not source.consumer.outage


def test_a_missing_subscription_or_role_is_named(settings, gate, queue):
    queue.delete()
    with pytest.raises(NeedsPersonError, match=f"{queue.name}: not found.*does not create it"):
        source_of(settings()).ask_depth()
    gate.allowed = VIEWER
    with pytest.raises(NeedsPersonError, match=r"grant roles/pubsub\.subscriber"):
        source_of(settings()).ask_depth()


def test_a_lease_is_extended_before_its_message_arrives_and_after_a_failure(
    settings, gate, queue, monkeypatch
):
    monkeypatch.setattr(leases, "_EXTEND_INTERVAL", 3600)
    queue.publish([b"a"])
    source = Source(settings())
    (first,) = source.take(1)
    (extension,) = gate.requests("ModifyAckDeadline")
    assert (extension.ack_ids, extension.ack_deadline_seconds) == ([first.tag.ack_id], 30)

    gate.before = refusing("ModifyAckDeadline", StatusCode.UNAVAILABLE)
    queue.publish([b"b"])
    (second,) = source.take(1)
    assert "not now" in str(source.until(lambda: source.consumer.outage))
    gate.before = lambda method, request: None
    source.until(lambda: not source.consumer.outage)
    assert gate.requests("ModifyAckDeadline")[-1].ack_ids == [second.tag.ack_id]


def test_leases_are_extended_while_it_takes_nothing(settings, gate, queue, monkeypatch):
    monkeypatch.setattr(leases, "_EXTEND_INTERVAL", 0.1)
    queue.publish([b"a"])
    source = Source(settings())
    (message,) = source.take(1)
    source.until(lambda: len(gate.requests("ModifyAckDeadline")) > 3, taking=False)
    assert gate.requests("ModifyAckDeadline")[-1].ack_ids == [message.tag.ack_id]


def test_a_held_message_whose_lease_lapses_is_held_once_and_acked(settings, queue):
    queue.publish([b"a"])
    source = Source(settings())
    (message,) = source.take(1)
    lapsed = message.tag.ack_id
    queue.end_leases([lapsed])
    source.until(lambda: message.tag.ack_id != lapsed)
    ack_all(source, queue, [message])
    assert not source.arrived and not source.consumer.outage


def test_while_acks_fail_it_pulls_nothing_and_then_acks_again(settings, gate, queue):
    queue.publish(BODIES)
    source = Source(settings())
    gate.before = refusing("Acknowledge", StatusCode.RESOURCE_EXHAUSTED, "Quota exceeded")
    source.consumer.ack(source.take(3), time.monotonic())
    assert "Quota exceeded" in str(source.until(lambda: source.consumer.outage))
    source.until(lambda: len(gate.requests("Acknowledge")) > 1)
    pulls = len(gate.requests("Pull"))
    source.until(lambda: len(gate.requests("Acknowledge")) > 3)
    assert len(gate.requests("Pull")) == pulls and not source.consumer.is_quiet()
    gate.before = lambda method, request: None
    source.until(lambda: not queue.waiting() and not source.consumer.outage)
    assert queue.deliveries() == [1, 1, 1]


@pytest.mark.parametrize("code", [StatusCode.INVALID_ARGUMENT, StatusCode.UNAVAILABLE])
def test_with_exactly_once_delivery_only_a_transient_failure_is_retried(
    settings, gate, queue, code
):
    queue.publish([b"a", b"b"])
    source = Source(settings())
    messages = source.take(2)
    expired, unlucky = (message.tag.ack_id for message in messages)
    reasons = {expired: "PERMANENT_FAILURE_INVALID_ACK_ID", unlucky: "TRANSIENT_FAILURE_UNORDERED"}

    def before(method, request):
        if method == "Acknowledge" and expired in request.ack_ids:
            raise Refusal(code, "Some acknowledgement ids in the request were invalid.", reasons)

    gate.before = before
    source.consumer.ack(messages, time.monotonic())
    source.until(source.consumer.is_quiet, taking=False)
    assert [request.ack_ids for request in gate.requests("Acknowledge")][1:] == [[unlucky]]
    assert not source.consumer.outage
    queue.end_leases([expired])
    ack_all(source, queue, source.take(1))


def test_many_long_ack_ids_keep_within_the_limits_of_a_request(settings, gate, queue):
    gate.ack_id_padding = 700
    queue.publish(b"%d" % n for n in range(3000))
    source = Source(settings(), Room(5000, 10**9))
    ack_all(source, queue, source.take(3000))
    assert max(request.max_messages for request in gate.requests("Pull")) == 1000
    assert set(queue.deliveries()) == {1}


@pytest.mark.parametrize("room", [Room(10, 10**9), Room(1000, 10**6)])
def test_it_holds_no_more_than_its_capacity(settings, queue, room):
    queue.publish(b"%0100000d" % n for n in range(30))
    source = Source(settings(), room)
    source.until(lambda: len(source.arrived) >= 10 and source.consumer.is_quiet())
    assert sum(queue.deliveries()) == 10


def test_a_pull_that_times_out_is_an_outage_only_if_other_calls_do(settings, gate, monkeypatch):
    monkeypatch.setattr(subscription, "PULL_SECONDS", 0.2)
    gate.before = lambda method, request: method == "Pull" and gate.hang()
    source = Source(settings())
    depth = source.until(lambda: source.consumer.depth)
    assert not (depth.is_counted or depth.held or source.consumer.outage)
    monkeypatch.setattr(subscription, "SILENCE_TIMEOUT", 0.2)
    gate.before = lambda method, request: gate.hang()
    assert "does not answer" in str(source.until(lambda: source.consumer.outage))
    assert source.consumer.depth is None


def test_a_reply_that_is_cut_off_is_an_outage_and_the_next_gets_more_time(
    own, settings, gate, queue, monkeypatch
):
    monkeypatch.setattr(subscription, "PULL_SECONDS", 2)
    line = own(Relay(gate.port, lambda data: time.sleep(len(data) / 100_000) or data))
    source = Source(settings(endpoint=f"127.0.0.1:{line.port}"))
    source.until(lambda: source.consumer.depth)
    queue.publish([b"x" * 300_000])
    assert "too slow" in str(source.until(lambda: source.consumer.outage))
    ack_all(source, queue, source.take(1))
    assert queue.deliveries() == [2]


def test_a_connection_that_has_gone_silent_is_replaced(own, settings, gate, queue):
    line = own(Relay(gate.port))
    source = Source(settings(endpoint=f"127.0.0.1:{line.port}"))
    source.until(lambda: source.consumer.depth)
    line.mute()
    assert queue.name in str(source.until(lambda: source.consumer.outage))
    queue.publish(BODIES)
    ack_all(source, queue, source.take(3))


def test_what_it_still_holds_at_the_end_is_nacked(settings, gate, queue):
    queue.publish(BODIES)
    source = Source(settings())
    done, *unfinished = source.take(3)
    source.consumer.ack([done], time.monotonic())
    source.until(source.consumer.is_quiet, taking=False)
    source.consumer.close()
    source.until(
        lambda: gate.requests("ModifyAckDeadline")[-1].ack_deadline_seconds == 0, taking=False
    )
    nacked = gate.requests("ModifyAckDeadline")[-1].ack_ids
    assert sorted(nacked) == sorted(message.tag.ack_id for message in unfinished)


@pytest.mark.parametrize(
    ("roles", "changes", "can_reject", "advice"),
    [
        (VIEWER | PUBLISHER, {}, True, ""),  # The dead-letter policy names the topic.
        (VIEWER | PUBLISHER, {"when_full": "block"}, False, ""),
        (VIEWER, {}, False, "grant roles/pubsub.publisher"),
        (PUBLISHER, {"when_full": "reject"}, False, ""),
        (PUBLISHER, {"dead_letter_queue": "{}-dlq"}, False, "grant roles/pubsub.viewer"),
        (PUBLISHER, {"dead_letter_queue": "{}-dlq", "when_full": "reject"}, True, ""),
        (PUBLISHER, {"dead_letter_queue": "typo", "when_full": "reject"}, False, "not found"),
        ({"Publish", "ListTopicSubscriptions"}, {"dead_letter_queue": "{}-dlq"}, True, ""),
        ({"Publish", "ListTopicSubscriptions"}, {"dead_letter_queue": "{}"}, False, "another"),
    ],
)
def test_it_rejects_only_to_a_topic_that_will_keep_the_message(
    settings, gate, queue, roles, changes, can_reject, advice
):
    def before(method, request):
        if method == "Publish" and request.topic.endswith("typo"):
            raise Refusal(StatusCode.NOT_FOUND, "Resource not found.")

    queue.publish([b"a"])
    gate.allowed = SUBSCRIBER | roles
    gate.before = before
    source = Source(settings(**{key: text.format(queue.name) for key, text in changes.items()}))
    source.take(1)
    consumer = source.consumer
    assert consumer.can_reject is can_reject and not consumer.outage
    assert advice in consumer.why_cannot_reject and bool(advice) == bool(consumer.why_cannot_reject)


def test_a_rejected_message_is_published_and_then_acked(settings, gate, queue):
    def before(method, request):
        if method == "Publish" and len(gate.requests(method)) == 2:
            raise Refusal(StatusCode.UNAVAILABLE, "not now")
        if method == "Publish" and any(message.data == b"bad" for message in request.messages):
            raise Refusal(StatusCode.INVALID_ARGUMENT, "Message failed schema validation.")

    bodies = [b"", b"a", b"\xff\xfe"]
    queue.publish([*bodies, b"bad"])
    source = Source(settings())
    gate.before = before
    source.consumer.reject(source.take(4), time.monotonic())
    source.until(source.consumer.is_quiet, taking=False)
    rejected = [message.body for message in source.consumer.take_rejected()]
    assert sorted(queue.dead.take()) == sorted(rejected) == bodies
    assert queue.waiting() == 1 and queue.deliveries() == [1] * 4


def test_if_the_topic_loses_its_subscription_rejected_messages_arrive_anew(settings, queue):
    queue.publish(BODIES)
    source = Source(settings())
    messages = source.take(3)
    assert source.consumer.can_reject
    queue.dead.unsubscribe()
    source.consumer.reject(messages, time.monotonic())
    again = source.take(3)
    assert not source.consumer.can_reject and not source.consumer.take_rejected()
    assert "has no subscription" in source.consumer.why_cannot_reject and queue.waiting() == 3
    ack_all(source, queue, again)


def test_a_token_that_is_revoked_is_replaced(settings, gate, queue):
    source = Source(settings())
    source.until(lambda: source.consumer.can_reject)
    gate.token = "second"
    queue.publish(BODIES)
    ack_all(source, queue, source.take(3))
    assert queue.deliveries() == [1, 1, 1]


def test_a_bad_key_is_an_outage_until_its_file_is_replaced(settings, gate, queue):
    gate.key_file.write_text(json.dumps(gate.key | {"private_key": SECRET}))
    source = Source(settings())
    said = str(source.until(lambda: source.consumer.outage))
    assert "source.credentials" in said and SECRET not in said
    gate.key_file.write_text(json.dumps(gate.key))
    queue.publish(BODIES)
    assert len(source.take(3)) == 3


@pytest.mark.parametrize(
    ("reply", "words", "needs_person"),
    [
        ((400, {"error": "invalid_grant", "error_description": "Bad JWT."}), "Bad JWT", True),
        ((200, {"token": SECRET}), "No access token", True),
        ((503, {"error": "temporarily_unavailable"}), "cannot get an access token", False),
    ],
)
def test_a_failure_to_get_a_token_is_explained(settings, gate, reply, words, needs_person):
    gate.token_reply = reply
    with pytest.raises(OutageError, match=words) as caught:
        source_of(settings()).ask_depth()
    assert isinstance(caught.value, NeedsPersonError) is needs_person
    assert SECRET not in str(caught.value)


def test_credentials_may_be_text_or_googles_default(settings, gate, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "/nowhere")
    as_text = settings(credentials_file="", credentials=json.dumps(gate.key))
    assert source_of(as_text).ask_depth()
    by_default = source_of(settings(credentials_file=""))
    with pytest.raises(NeedsPersonError, match="/nowhere was not found"):
        by_default.ask_depth()
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(gate.key_file))
    assert by_default.ask_depth()


def test_the_servers_certificate_is_verified(settings, gate):
    with pytest.raises(NeedsPersonError, match="ca_file"):
        source_of(settings(ca_file="")).ask_depth()
    assert not gate.calls
