import pytest
from grpc import StatusCode

from pipeline.flow.work import Outcome
from pipeline.sinks.interface import TIMED_OUT
from pipeline.sinks.pubsub.settings import PubSubSettings
from tests.support.pubsub_gate import PUBLISHER, SECRET, Refusal
from tests.support.sending import outcomes, sender


@pytest.fixture
def gate(pubsub_gate):
    pubsub_gate.allowed = PUBLISHER
    return pubsub_gate


@pytest.fixture
def queue(pubsub):
    return pubsub.new_queue()


@pytest.fixture
def settings(queue, gate):
    table = {"name": "s", "url": queue.source["url"], "timeout": 60} | gate.settings
    return lambda **changes: PubSubSettings(**table | changes)


def test_events_share_calls_within_googles_limits(settings, gate, queue):
    bodies = [b"%d" % n for n in range(1500)] + [b"%0600000d" % n for n in range(3)]
    assert set(outcomes(settings(), *bodies)) == {Outcome.ACCEPTED}
    assert sorted(len(call.messages) for call in gate.requests("Publish")) == [1, 1, 501, 1000]
    assert sorted(queue.take()) == sorted(bodies)


def test_an_event_that_is_too_large_or_refused_fails_alone(settings, gate, queue):
    def before(method, request):
        if any(message.data == b"bad" for message in request.messages):
            raise Refusal(StatusCode.INVALID_ARGUMENT, "Message failed schema validation.")

    gate.before = before
    good = [b"%d" % n for n in range(100)]
    # gRPC's server refuses the first large event, and logmq itself the second.
    found = outcomes(settings(), *good, b"bad", b"x" * 5_000_000, b"x" * 10_000_001)
    assert found == [Outcome.ACCEPTED] * 100 + [Outcome.REFUSED] + [Outcome.TOO_LARGE] * 2
    assert sorted(queue.take()) == sorted(good) and len(gate.requests("Publish")) < 20


@pytest.mark.parametrize(
    ("code", "text", "outcome", "is_overload", "advice"),
    [
        ("RESOURCE_EXHAUSTED", "Quota exceeded", Outcome.THROTTLED, True, "Quota exceeded"),
        ("UNAVAILABLE", "Try again", Outcome.FAILED, True, "Try again"),
        ("INTERNAL", "", Outcome.FAILED, False, "INTERNAL"),
        ("PERMISSION_DENIED", "No", Outcome.FAILED, False, "grant roles/pubsub.publisher"),
        ("UNAUTHENTICATED", "No", Outcome.FAILED, False, "sinks[].credentials"),
        ("NOT_FOUND", "No", Outcome.FAILED, False, "create it"),
        ("FAILED_PRECONDITION", "Key is disabled", Outcome.FAILED, False, "KMS key"),
        ("INVALID_ARGUMENT", "Invalid resource name given", Outcome.FAILED, False, "sinks[].url"),
    ],
)
def test_a_status_has_its_outcome_and_advice(
    settings, gate, code, text, outcome, is_overload, advice
):
    def before(method, request):
        raise Refusal(StatusCode[code], text)

    gate.before = before
    result = sender(settings())()
    assert (result.outcome, result.is_overload) == (outcome, is_overload)
    assert advice in result.reply and len(gate.calls) == 1


def test_a_call_that_hangs_times_out_and_frees_its_thread(settings, gate):
    gate.before = lambda method, request: gate.hang()
    send = sender(settings(timeout=3))
    assert send() == TIMED_OUT
    gate.before = lambda method, request: None
    assert send().outcome is Outcome.ACCEPTED


def test_a_key_file_that_is_gone_fails_sends_until_it_is_back(settings, gate):
    send = sender(settings())
    key = gate.key_file.read_text()
    gate.key_file.unlink()
    result = send()
    assert result.outcome is Outcome.FAILED and "cannot read" in result.reply
    assert SECRET not in result.reply
    gate.key_file.write_text(key)
    assert send().outcome is Outcome.ACCEPTED
