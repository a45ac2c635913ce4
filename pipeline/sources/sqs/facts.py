"""Asks SQS about a queue, as far as IAM allows. Outpost's own policy lacks GetQueueAttributes."""

import contextlib
import json
import time

from msgspec import Struct

from pipeline.clients.failures import DeniedError
from pipeline.clients.sqs import SqsQueue
from pipeline.errors import OutageError
from pipeline.sources.interface import QueueDepth

_MIN_VISIBILITY = 10
# After a crash, the messages that logmq held stay invisible for up to this many seconds.
_MAX_VISIBILITY = 60
_DEFAULT_VISIBILITY = 30


class Facts(Struct, frozen=True):
    depth: QueueDepth
    visibility: int = _DEFAULT_VISIBILITY
    # This is the name of the dead-letter queue in the queue's redrive policy.
    redrive_target: str = ""


def ask_facts(queue: SqsQueue) -> Facts:
    """Returns the queue's attributes, or defaults if IAM denies them. Raises OutageError."""
    began = time.monotonic()
    try:
        reply = queue.call("get_queue_attributes", AttributeNames=["All"])
    except DeniedError:
        _require_queue(queue)
        return Facts(QueueDepth(0, at=began, is_counted=False))
    with queue.errors.translated():
        found = reply["Attributes"]
        visible, delayed, held = (
            int(found.get(f"ApproximateNumberOfMessages{kind}", 0))
            for kind in ("", "Delayed", "NotVisible")
        )
        arn = json.loads(found.get("RedrivePolicy") or "{}").get("deadLetterTargetArn", "")
        return Facts(
            QueueDepth(visible + delayed, held=held, at=began),
            min(max(int(found.get("VisibilityTimeout", 0)), _MIN_VISIBILITY), _MAX_VISIBILITY),
            arn.rpartition(":")[2],
        )


def find_dead_letters(queue: SqsQueue, name: str) -> str:
    """Returns the URL of the dead-letter queue `name`, or "" if logmq cannot find it.

    Raises OutageError if SQS fails.
    """
    with contextlib.suppress(DeniedError):
        return queue.url_of(name) if name not in ("", queue.queue_name) else ""
    return ""


def _require_queue(queue: SqsQueue) -> None:
    """Raises OutageError unless the queue exists and logmq may use it."""
    try:
        queue.url_of(queue.queue_name)
    except DeniedError:
        # Every consumer is allowed this call, and with a made-up handle it changes nothing.
        entry = {"ReceiptHandle": "logmq", "VisibilityTimeout": _DEFAULT_VISIBILITY}
        (error,) = queue.call_for_each("change_message_visibility_batch", [entry])
        if isinstance(error, OutageError):
            raise error from None
