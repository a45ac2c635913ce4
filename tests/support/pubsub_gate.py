"""Stands before the fake of Pub/Sub, to sign callers in and to be as strict as Google is."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.protobuf.any_pb2 import Any
from google.pubsub_v1 import types
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status
from grpc import StatusCode
from grpc_status import rpc_status

from tests.support.certificates import Certificates

SUBSCRIBER = {"Pull", "Acknowledge", "ModifyAckDeadline"}
PUBLISHER = {"Publish"}
VIEWER = {"GetSubscription", "ListTopicSubscriptions"}
SECRET = "pass-0451"
_MAX_ACK_REQUEST_BYTES = 512 * 1024


class Refusal(Exception):
    """A gRPC status. With exactly-once delivery, `reasons` says why each ack id has failed."""

    def __init__(self, code, text, reasons=None):
        detail = Any()
        detail.Pack(ErrorInfo(metadata=reasons))
        status = Status(code=code.value[0], message=text, details=[detail])
        self.status = rpc_status.to_status(status)


class PubSubGate:
    """It serves TLS, and takes only the newest token that its own token server has issued.

    `allowed` has the methods that IAM allows. `before(method, request)` may wait, or raise a
    Refusal. Each ack id is made longer by `ack_id_padding`.
    """

    def __init__(self, server, folder):
        self.allowed = SUBSCRIBER | PUBLISHER | VIEWER
        self.before = lambda method, request: None
        self.ack_id_padding = 0
        self.calls = []
        self.token = f"first-{SECRET}"
        self.token_reply = None
        self._closed = threading.Event()
        self._fake = grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)])
        certificates = Certificates(folder / "tls")
        pem = Path(certificates.issue()).read_bytes()
        self._server = grpc.server(ThreadPoolExecutor(64), [_Handler(self._answer)])
        credentials = grpc.ssl_server_credentials([(pem, pem)])
        self.port = self._server.add_secure_port("127.0.0.1:0", credentials)
        self._server.start()
        self._tokens = ThreadingHTTPServer(("127.0.0.1", 0), _TokenHandler)
        self._tokens.gate = self
        threading.Thread(target=self._tokens.serve_forever, args=[0.02], daemon=True).start()
        self.key = _service_account_key(f"http://127.0.0.1:{self._tokens.server_port}/token")
        self.key_file = folder / "key.json"
        self.key_file.write_text(json.dumps(self.key, indent=2))
        self.settings = {
            "endpoint": f"127.0.0.1:{self.port}",
            "ca_file": certificates.root,
            "credentials_file": str(self.key_file),
        }

    def requests(self, method):
        return [request for called, request in self.calls if called == method]

    def hang(self):
        """Call this from `before`, to answer no sooner than the end of the test."""
        self._closed.wait()
        raise Refusal(StatusCode.CANCELLED, "the test has ended")

    def close(self):
        self._closed.set()
        self._server.stop(0)
        self._tokens.shutdown()
        self._tokens.server_close()

    def _answer(self, route, data, context):
        method = route.rpartition("/")[2]
        request = getattr(types, f"{method}Request").pb().FromString(data)
        try:
            if dict(context.invocation_metadata()).get("authorization") != f"Bearer {self.token}":
                raise Refusal(StatusCode.UNAUTHENTICATED, "Request had invalid credentials.")
            if method not in self.allowed:
                raise Refusal(StatusCode.PERMISSION_DENIED, "User not authorized.")
            if hasattr(request, "ack_ids"):
                request.ack_ids[:] = [ack_id.rstrip("=") for ack_id in request.ack_ids]
            self.calls.append((method, request))
            self.before(method, request)
            _validate(request, len(data))
            reply = self._fake.unary_unary(route)(request.SerializeToString())
        except Refusal as refusal:
            context.abort_with_status(refusal.status)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())
        return self._pad_ack_ids(reply) if method == "Pull" else reply

    def _pad_ack_ids(self, data):
        reply = types.PullResponse.pb().FromString(data)
        for received in reply.received_messages:
            received.ack_id += "=" * self.ack_id_padding
        return reply.SerializeToString()


def _validate(request, size):
    """Refuses what Google refuses, and the fake does not."""
    problem = None
    if hasattr(request, "ack_ids"):
        if size > _MAX_ACK_REQUEST_BYTES:
            problem = f"Request payload size exceeds the limit: {_MAX_ACK_REQUEST_BYTES} bytes."
        elif not request.ack_ids or not all(":" in ack_id for ack_id in request.ack_ids):
            problem = "You have passed an invalid ack ID to the service."
        elif not 0 <= getattr(request, "ack_deadline_seconds", 0) <= 600:
            problem = "The ack deadline must be between 0 and 600 seconds."
    elif hasattr(request, "messages"):
        if not 0 < len(request.messages) <= 1000:
            problem = "The value for message_count is out of range."
        elif not all(message.data or message.attributes for message in request.messages):
            problem = "One or more messages in the publish request is empty."
    if problem:
        raise Refusal(StatusCode.INVALID_ARGUMENT, problem)


class _Handler(grpc.GenericRpcHandler):
    def __init__(self, answer):
        self._answer = answer

    def service(self, details):
        return grpc.unary_unary_rpc_method_handler(
            lambda data, context: self._answer(details.method, data, context)
        )


class _TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        gate = self.server.gate
        status, reply = gate.token_reply or (200, {"access_token": gate.token, "expires_in": 3600})
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


def _service_account_key(token_uri):
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return {
        "type": "service_account",
        "project_id": "shop",
        "client_email": "logmq@shop.example",
        "private_key_id": SECRET,
        "private_key": pem.decode(),
        "token_uri": token_uri,
    }
