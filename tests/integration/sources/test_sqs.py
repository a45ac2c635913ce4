import base64
import time
from collections import Counter

import pytest

from pipeline.errors import NeedsPersonError
from pipeline.sources.settings import SourceSettings, source_of
from tests.support.consuming import Source
from tests.support.sqs_gate import OUTPOSTS_POLICY, SqsGate, use_aws_files_in

BODIES = [b"a", b"b", b"c"]


@pytest.fixture
def gate(own, sqs):
    return own(SqsGate(sqs, allowed=OUTPOSTS_POLICY))


@pytest.fixture
def queue(sqs):
    return sqs.new_queue()


@pytest.fixture
def settings(queue, gate):
    table = queue.source | {"endpoint": gate.endpoint, "dead_letter_queue": queue.dead.name}
    return lambda **changes: SourceSettings(**table | changes)


@pytest.mark.parametrize("policy", [OUTPOSTS_POLICY, OUTPOSTS_POLICY - {"GetQueueUrl"}])
def test_without_attributes_a_missing_queue_or_grant_is_still_named(settings, gate, queue, policy):
    gate.allowed = policy
    assert not source_of(settings()).ask_depth().is_counted
    queue.delete()
    with pytest.raises(NeedsPersonError, match="does not create it"):
        source_of(settings()).ask_depth()
    gate.allowed = set()
    with pytest.raises(NeedsPersonError, match="grant that in IAM"):
        source_of(settings()).ask_depth()


@pytest.mark.parametrize(
    ("policy", "name", "can_reject"),
    [
        (OUTPOSTS_POLICY, "{}-dlq", True),
        (OUTPOSTS_POLICY, "", False),
        (OUTPOSTS_POLICY, "typo", False),
        (OUTPOSTS_POLICY, "{}", False),
        (None, "", True),  # The redrive policy names it.
    ],
)
def test_it_rejects_only_to_a_queue_that_it_has_found(
    settings, gate, queue, policy, name, can_reject
):
    queue.publish(BODIES)
    gate.allowed = policy
    source = Source(settings(dead_letter_queue=name.format(queue.name)))
    source.take(3)
    assert source.consumer.can_reject is can_reject and not source.consumer.outage


def test_a_message_that_the_dead_letter_queue_refuses_multiplies_no_other(settings, gate, queue):
    seen = Counter()

    def failure(action, entry):
        seen[body := entry.get("MessageBody")] += 1
        if body == "unlucky" and seen[body] == 1:
            return "InternalError", False
        return body == "bad" and ("InvalidParameterValue", True)

    queue.publish([*BODIES, b"bad", b"unlucky"])
    gate.failure = failure
    source = Source(settings())
    source.consumer.reject(source.take(5), time.monotonic())
    source.until(lambda: queue.waiting() == 1)
    rejected = [message.body for message in source.consumer.take_rejected()]
    assert sorted(queue.dead.take()) == sorted(rejected) == [*BODIES, b"unlucky"]
    assert source.consumer.can_reject and not source.consumer.outage and seen["bad"] == 1


def test_any_body_can_be_rejected_and_read_again(settings, queue, sqs):
    bodies = [b"\xff\xfe", b"nul\0", "\uffff".encode(), "é".encode()]
    attributes = {"base64encoded": {"DataType": "String", "StringValue": "true"}}
    for body in bodies:
        text = base64.b64encode(body).decode()
        sqs.client.send_message(QueueUrl=queue.url, MessageBody=text, MessageAttributes=attributes)
    source = Source(settings())
    source.consumer.reject(source.take(4), time.monotonic())
    source.until(lambda: not queue.waiting())
    again = Source(settings(url=queue.dead.url)).take(4)
    assert sorted(message.body for message in again) == sorted(bodies)


def test_what_may_not_be_rejected_after_all_arrives_anew(settings, gate, queue):
    queue.publish(BODIES)
    gate.allowed = OUTPOSTS_POLICY - {"SendMessage"}
    source = Source(settings())
    source.consumer.reject(source.take(3), time.monotonic())
    again = source.take(3)
    assert not source.consumer.can_reject and not source.consumer.take_rejected()
    assert queue.dead.name in str(source.consumer.outage) and "IAM" in str(source.consumer.outage)
    source.consumer.ack(again, time.monotonic())
    source.until(lambda: not queue.waiting())


def test_a_held_message_that_sqs_stops_hiding_is_held_once_and_deleted(settings, gate, queue, sqs):
    queue.publish([b"a"])
    source = Source(settings())
    (message,) = source.take(1)
    lapsed = message.tag.handle
    gate.failure = lambda _, e: e["ReceiptHandle"] == lapsed and ("InvalidParameterValue", True)
    sqs.client.change_message_visibility(
        QueueUrl=queue.url, ReceiptHandle=lapsed, VisibilityTimeout=0
    )
    source.until(lambda: message.tag.handle != lapsed)
    source.consumer.ack([message], time.monotonic())
    source.until(lambda: not queue.waiting())
    assert not source.arrived and not source.consumer.outage


def test_bad_credentials_are_an_outage_until_renewed(settings, gate, queue, tmp_path, monkeypatch):
    write_key = use_aws_files_in(tmp_path, monkeypatch, gate.endpoint)
    from_chain = settings(access_key_id="", secret_access_key="")
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/logmq")
        patch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "/nowhere")
        with pytest.raises(NeedsPersonError, match=r"/nowhere: No such file.*renew"):
            source_of(from_chain).ask_depth()
    write_key("old")
    gate.key = "new"
    source = Source(from_chain)
    assert "expired" in str(source.until(lambda: source.consumer.outage))
    write_key("new")
    queue.publish(BODIES)
    assert len(source.take(3)) == 3


def test_a_reply_that_is_not_sqss_is_an_outage(settings, gate, queue):
    source = Source(settings())
    source.until(lambda: source.consumer.can_reject, taking=False)
    gate.reply = lambda: (200, {"Messages": [{"Body": "x"}]})
    assert queue.name in str(source.until(lambda: source.consumer.outage))
