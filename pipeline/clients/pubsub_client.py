"""Makes gRPC calls to Pub/Sub. The calls block, and any thread may make them.

Google's own wrappers are left out, since they retry and extend leases on their own schedule, and
copy every message. A process that has used this module must not fork: gRPC hangs in the child.
"""

import os
import time
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import grpc
from google.pubsub_v1 import types

from pipeline.clients.pubsub_address import PubSubConnectionSettings
from pipeline.clients.pubsub_credentials import GoogleCredentials, Headers
from pipeline.clients.pubsub_errors import SlowReplyError
from pipeline.common.tls import trusted_roots

_PUBLIC_ENDPOINT = "pubsub.googleapis.com"
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    # With exactly-once delivery, the error for a failed ack lists every ack id.
    ("grpc.max_metadata_size", 4 * 2**20),
    # A connection that has gone silent must be replaced before the leases lapse.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.http2.ping_timeout_ms", 5_000),
    # gRPC closes a connection after one or two such periods without a call.
    ("grpc.client_idle_timeout_ms", 30_000),
    # By default gRPC waits up to two minutes to reconnect, which is longer than a lease.
    ("grpc.max_reconnect_backoff_ms", 1_000),
]


class Method(NamedTuple):
    """A method of Google's API, with the plain protobuf classes of its request and its reply."""

    route: str
    # The request names its subscription or topic in this field.
    path_field: str
    request: Any
    reply: Any


def _method(route: str, path_field: str, request: Any, reply: Any = None) -> Method:
    return Method(f"/google.pubsub.v1.{route}", path_field, request.pb(), reply and reply.pb())


PULL = _method("Subscriber/Pull", "subscription", types.PullRequest, types.PullResponse)
ACKNOWLEDGE = _method("Subscriber/Acknowledge", "subscription", types.AcknowledgeRequest)
MODIFY_ACK_DEADLINE = _method(
    "Subscriber/ModifyAckDeadline", "subscription", types.ModifyAckDeadlineRequest
)
GET_SUBSCRIPTION = _method(
    "Subscriber/GetSubscription", "subscription", types.GetSubscriptionRequest, types.Subscription
)
PUBLISH = _method("Publisher/Publish", "topic", types.PublishRequest, types.PublishResponse)
LIST_TOPIC_SUBSCRIPTIONS = _method(
    "Publisher/ListTopicSubscriptions",
    "topic",
    types.ListTopicSubscriptionsRequest,
    types.ListTopicSubscriptionsResponse,
)


class PubSubClient:
    """One connection. Use it inside `PubSubErrors.translated`, which explains what it raises."""

    def __init__(self, settings: PubSubConnectionSettings, where: str) -> None:
        # logmq reports every failure itself, and gRPC's own lines would break the JSON log.
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        self._credentials: GoogleCredentials | None = None
        if emulator := os.environ.get("PUBSUB_EMULATOR_HOST"):
            # An emulator has no TLS, so it must never be sent a token.
            options = [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", 0)]
            self._channel = grpc.insecure_channel(emulator, options)
            return
        self._credentials = GoogleCredentials(settings, where)
        roots = Path(trusted_roots(settings.ca_file)[0]).read_bytes()
        self._channel = grpc.secure_channel(
            f"dns:///{settings.endpoint or _PUBLIC_ENDPOINT}",
            grpc.ssl_channel_credentials(roots),
            _CHANNEL_OPTIONS,
        )

    def sign_in(self) -> Headers:
        """Returns the headers that authorize a call. This blocks if a new token is needed."""
        return self._credentials.headers() if self._credentials else []

    def call(self, method: Method, path: str, timeout: float, **fields: object) -> Any:
        """Makes one call, with no retry. The timeout starts after signing in."""
        request = method.request(**{method.path_field: path}, **fields).SerializeToString()
        routing = ("x-goog-request-params", f"{method.path_field}={quote(path)}")
        send = self._send_pull if method is PULL else self._channel.unary_unary(method.route)
        try:
            reply = send(request, timeout, [routing, *self.sign_in()])
        except grpc.RpcError as error:
            if self._credentials and error.code() is grpc.StatusCode.UNAUTHENTICATED:
                self._credentials.note_refused()
            raise
        return method.reply.FromString(reply) if method.reply else None

    def _send_pull(self, request: bytes, timeout: float, headers: Headers) -> Any:
        # On the wire this is a plain call, but only for a stream does gRPC say when a reply begins.
        replies = self._channel.unary_stream(PULL.route)(request, timeout, headers)
        replies.initial_metadata()
        began_at = time.monotonic()
        try:
            (reply,) = replies
        except grpc.RpcError as error:
            is_late = error.code() is grpc.StatusCode.DEADLINE_EXCEEDED
            if is_late and time.monotonic() > began_at + timeout / 4:
                raise SlowReplyError from None
            raise
        return reply
