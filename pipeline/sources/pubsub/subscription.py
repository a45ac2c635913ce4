"""Makes calls to one Pub/Sub subscription. The calls block, and any thread may make them."""

import contextlib
import time
from collections.abc import Sequence

from google.rpc.error_details_pb2 import ErrorInfo
from grpc import RpcError, StatusCode
from grpc_status import rpc_status

from pipeline.clients.failures import DeniedError
from pipeline.clients.pubsub_address import describe_path
from pipeline.clients.pubsub_client import (
    ACKNOWLEDGE,
    GET_SUBSCRIPTION,
    MODIFY_ACK_DEADLINE,
    PULL,
    Method,
    PubSubClient,
)
from pipeline.clients.pubsub_errors import NoAnswerError, PubSubErrors, SlowReplyError
from pipeline.common.groups import in_sized_groups
from pipeline.flow import NEVER
from pipeline.sources.interface import SILENCE_TIMEOUT
from pipeline.sources.pubsub.leases import Lease

# Google's own client puts at most this many ack ids in a call.
MAX_ACK_IDS = 1000
# Google refuses an ack or an extension of more than 512 KB. The rest is left for the framing.
_MAX_ACK_ID_BYTES = 500_000
# Pub/Sub may lease messages to a pull that was abandoned. So a stop or a pause waits for the open
# pulls, which must be short.
PULL_SECONDS = 5.0
# A reply that is cut off uses up a delivery of each message in it. So after that, pulls may take
# longer, until none has needed to for a while.
SLOW_PULL_SECONDS = 60.0
_STAY_SLOW_SECONDS = 900.0


class Subscription:
    """One subscription. Whatever the client raises, its methods raise as an OutageError."""

    def __init__(self, client: PubSubClient, path: str) -> None:
        self.path = path
        self.name = describe_path(path)
        self._client = client
        self._errors = PubSubErrors(self.name, "source.url", "roles/pubsub.subscriber")
        self._slow_until = -NEVER

    @property
    def pull_seconds(self) -> float:
        """The longest that an open pull may take."""
        was_slow_lately = time.monotonic() < self._slow_until + SLOW_PULL_SECONDS
        return SLOW_PULL_SECONDS if was_slow_lately else PULL_SECONDS

    def check(self) -> None:
        """Raises OutageError unless the subscription exists and logmq may consume it."""
        # Every subscriber is allowed this call, and with a made-up ack id it changes nothing.
        self.set_deadline(["logmq"], seconds=10)

    def dead_letter_topic(self) -> str:
        """Returns the path of the topic in the dead-letter policy.

        Returns "" if there is no policy, or if logmq may not read it, as a mere subscriber may not.
        """
        with contextlib.suppress(DeniedError), self._errors.translated():
            reply = self._client.call(GET_SUBSCRIPTION, self.path, SILENCE_TIMEOUT)
            return str(reply.dead_letter_policy.dead_letter_topic)
        return ""

    def pull(self, max_count: int) -> list[Lease]:
        began = time.monotonic()
        timeout = SLOW_PULL_SECONDS if began < self._slow_until else PULL_SECONDS
        try:
            with self._errors.translated():
                reply = self._client.call(PULL, self.path, timeout, max_messages=max_count)
        except SlowReplyError:
            self._slow_until = time.monotonic() + _STAY_SLOW_SECONDS
            raise
        except NoAnswerError:
            # Google may let a pull time out if it has no messages, and that is no outage.
            self.check()
            return []
        if reply.received_messages and time.monotonic() > began + PULL_SECONDS:
            self._slow_until = time.monotonic() + _STAY_SLOW_SECONDS
        return [
            Lease(received.message.message_id, received.ack_id, received.message.data)
            for received in reply.received_messages
        ]

    def ack(self, ack_ids: Sequence[str]) -> set[str]:
        """Acks the messages, and returns the ack ids to try again."""
        return self._call_for_each(ACKNOWLEDGE, ack_ids)

    def set_deadline(self, ack_ids: Sequence[str], seconds: int) -> set[str]:
        """Makes the leases end in so many seconds, and returns the ack ids to try again."""
        return self._call_for_each(MODIFY_ACK_DEADLINE, ack_ids, ack_deadline_seconds=seconds)

    def _call_for_each(self, method: Method, ack_ids: Sequence[str], **fields: int) -> set[str]:
        sized = ((ack_id, len(ack_id)) for ack_id in ack_ids)
        to_retry: set[str] = set()
        for group in in_sized_groups(sized, max_count=MAX_ACK_IDS, max_bytes=_MAX_ACK_ID_BYTES):
            with self._errors.translated():
                try:
                    self._client.call(method, self.path, SILENCE_TIMEOUT, ack_ids=group, **fields)
                except RpcError as error:
                    to_retry |= _ids_to_retry(error, group)
        return to_retry


def _ids_to_retry(error: RpcError, ack_ids: list[str]) -> set[str]:
    """Returns the ack ids of a failed call that may yet succeed. Raises `error` in an outage.

    With exactly-once delivery, the error says which ids have failed, and whether for good. An id
    fails for good when its lease has lapsed, and Pub/Sub then delivers the message again.
    """
    reasons = _error_metadata(error)
    failed = {ack_id: reasons[ack_id] for ack_id in ack_ids if ack_id in reasons}
    if error.code() is StatusCode.INVALID_ARGUMENT:
        return {ack_id for ack_id, reason in failed.items() if reason.startswith("TRANSIENT_")}
    invalid = {ack_id for ack_id, reason in failed.items() if not reason.startswith("TRANSIENT_")}
    if not invalid:
        raise error
    return set(ack_ids) - invalid


def _error_metadata(error: RpcError) -> dict[str, str]:
    status = rpc_status.from_call(error)
    info = ErrorInfo()
    for detail in status.details if status else ():
        if detail.Unpack(info):
            return dict(info.metadata)
    return {}
