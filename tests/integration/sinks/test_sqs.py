"""The SQS sink under AWS's credentials, policies and partial failures."""

import threading
import time

import pytest

from pipeline.clients.sqs_address import endpoint_of, region_of
from pipeline.flow.work import Outcome
from pipeline.sinks.interface import TIMED_OUT
from pipeline.sinks.sqs.settings import SqsSettings
from tests.support.certificates import Certificates
from tests.support.sending import outcomes, sender
from tests.support.sink import Answer
from tests.support.sqs_gate import SqsGate, use_aws_files_in
from tests.support.waiting import eventually


@pytest.fixture
def gate(own, sqs):
    return own(SqsGate(sqs, allowed={"SendMessage"}))


@pytest.fixture
def write_key(tmp_path, monkeypatch, gate):
    return use_aws_files_in(tmp_path, monkeypatch, gate.endpoint)


@pytest.fixture
def queue(sqs):
    return sqs.new_queue(None)


@pytest.fixture
def sink(queue, gate, write_key):
    """Returns a factory for a sink that gets its credentials and region from the AWS SDK."""
    return lambda timeout=60: SqsSettings(
        "s", url=queue.url, endpoint=gate.endpoint, timeout=timeout
    )


KEYS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "hunter2"}
ROLE = {"AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/logmq"}


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({}, "Unable to locate credentials"),
        (KEYS | {"AWS_CREDENTIAL_EXPIRATION": "2020-01-01T00:00:00Z"}, "still expired"),
        (KEYS | {"AWS_CREDENTIAL_EXPIRATION": "soon"}, "no AWS credentials"),
        (KEYS | {"AWS_SESSION_TOKEN": "hunter2\nx"}, "Invalid header value"),
        (ROLE | {"AWS_WEB_IDENTITY_TOKEN_FILE": "/nowhere"}, "/nowhere: No such file"),
        ({"AWS_PROFILE": "typo"}, "(typo) could not be found"),
    ],
)
def test_bad_credentials_are_a_failed_send(sink, monkeypatch, env, words):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    result = sender(sink())()
    assert result.outcome is Outcome.FAILED
    assert words in result.reply and "hunter2" not in result.reply


def test_credentials_are_read_again_when_their_file_changes(sink, gate, write_key):
    send = sender(sink())
    assert send().outcome is Outcome.FAILED
    for gate.key in ("first", "second"):
        write_key(gate.key)
        assert send().outcome is Outcome.ACCEPTED
    gate.key = "third"
    assert "is expired; correct" in send().reply


def test_a_credential_process_is_asked_again_after_a_refusal(sink, gate, tmp_path):
    (tmp_path / ".aws/config").write_text(f"[default]\ncredential_process = cat {tmp_path}/key\n")
    send = sender(sink())
    for gate.key in ("first", "second"):
        keys = f'"AccessKeyId": "{gate.key}", "SecretAccessKey": "s"'
        (tmp_path / "key").write_text(f'{{"Version": 1, {keys}}}')
        eventually(lambda: send().outcome is Outcome.ACCEPTED, pause=0.3)


def test_each_message_of_a_call_has_its_own_outcome(sink, gate, queue, write_key):
    write_key("id")
    failures = {
        "bad": ("InvalidMessageContents", True),
        "unlucky": ("InternalError", False),
        "slow": ("RequestThrottled", True),
        "locked": ("KMS.AccessDeniedException", True),
    }
    gate.failure = lambda _, entry: failures.get(entry["MessageBody"])
    found = outcomes(sink(), b"a", *map(str.encode, failures), b"z")
    assert [outcome.name for outcome in found] == [
        "ACCEPTED", "REFUSED", "FAILED", "THROTTLED", "FAILED", "ACCEPTED"
    ]  # fmt: skip
    assert sorted(queue.take()) == [b"a", b"z"] and gate.actions == ["SendMessageBatch"]


@pytest.mark.parametrize("reply", [{}, [], {"Failed": [{}]}])
def test_a_200_that_confirms_nothing_is_no_success(sink, gate, write_key, reply):
    write_key("id")
    gate.reply = lambda: (200, reply)
    assert sender(sink())().outcome is Outcome.FAILED and gate.actions == ["SendMessageBatch"]


def test_the_sdk_does_not_retry_a_call_that_timed_out(sink, gate, write_key):
    write_key("id")
    send = sender(sink(timeout=1))
    done = threading.Event()
    eventually(lambda: send().outcome is Outcome.ACCEPTED)
    gate.reply = lambda: done.wait() and (200, {})
    before = len(gate.actions)
    assert send() == TIMED_OUT
    time.sleep(1.2)  # botocore would wait up to a second before its own retry.
    done.set()
    assert len(gate.actions) == before + 1


def test_the_sdks_own_ca_bundle_is_trusted(write_key, new_sink, tmp_path, monkeypatch):
    write_key("id")
    certificates = Certificates(tmp_path)
    server = new_sink(Answer(200, body=b'{"Successful":[{"Id":"0"}]}'), certificates.server())
    sink = SqsSettings("s", url=f"{server.url}/queue")
    assert "ca_file" in sender(sink)().reply
    monkeypatch.setenv("AWS_CA_BUNDLE", certificates.root)
    assert sender(sink)().outcome is Outcome.ACCEPTED


@pytest.mark.parametrize(
    ("origin", "region", "is_own_endpoint"),
    [
        ("https://sqs.cn-north-1.amazonaws.com.cn", "cn-north-1", False),
        ("https://eu-west-1.queue.amazonaws.com", "eu-west-1", False),
        ("https://queue.amazonaws.com", "us-east-1", False),
        ("https://vpce-1a-b2.sqs.eu-west-1.vpce.amazonaws.com", "eu-west-1", True),
        ("https://sqs-fips.us-east-2.amazonaws.com", "us-east-2", True),
    ],
)
def test_a_url_gives_the_region_and_the_endpoint(origin, region, is_own_endpoint):
    sink = SqsSettings("s", url=f"{origin}/queue/eu-west-1/123456789012/q")
    sink.validate("s")
    assert (region_of(sink), endpoint_of(sink)) == (region, origin if is_own_endpoint else None)
