"""Asks about an SQS queue, as far as IAM allows. Outpost's policy has no GetQueueAttributes."""

import contextlib
import json
import time

from msgspec import Struct

from pipeline.clients.sqs import SqsQueue
from pipeline.clients.sqs_errors import DeniedError
from pipeline.errors import OutageError
from pipeline.sources.interface import QueueDepth

_LEAST_VISIBILITY = 10
_MOST_VISIBILITY = 60  # A crash leaves messages unseen for that long.
_DEFAULT_VISIBILITY = 30


class Facts(Struct, frozen=True):
    depth: QueueDepth
    visibility: int = _DEFAULT_VISIBILITY
    redrive_target: str = ""  # the name of the queue in its redrive policy


def ask_facts(queue: SqsQueue) -> Facts:
    """Raises OutageError."""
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
            min(max(int(found.get("VisibilityTimeout", 0)), _LEAST_VISIBILITY), _MOST_VISIBILITY),
            arn.rpartition(":")[2],
        )


def find_dead_letters(queue: SqsQueue, name: str) -> str:
    """That queue's URL, or empty if logmq cannot find it. Raises OutageError."""
    with contextlib.suppress(DeniedError):
        return queue.url_of(name) if name not in ("", queue.queue_name) else ""
    return ""


def _require_queue(queue: SqsQueue) -> None:
    try:
        queue.url_of(queue.queue_name)
    except DeniedError:
        # Every consumer may make this call, and with a made-up handle it changes nothing.
        entry = {"ReceiptHandle": "logmq", "VisibilityTimeout": _DEFAULT_VISIBILITY}
        (error,) = queue.call_for_each("change_message_visibility_batch", [entry])
        if isinstance(error, OutageError):
            raise error from None
