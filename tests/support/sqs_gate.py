"""Stands before moto, to answer as AWS does where moto is more lenient."""

import contextlib
import http.client
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OUTPOSTS_POLICY = {"GetQueueUrl", "SendMessage", "ReceiveMessage", "DeleteMessage",
                   "ChangeMessageVisibility"}  # fmt: skip


class SqsGate:
    """`allowed` is an IAM policy's actions, and `key` the only access key that is valid.
    `failure(action, entry)` may return a code and whose fault it is, to fail one entry of a batch.
    `reply` replaces every answer."""

    def __init__(self, server, allowed=None):
        self.allowed = allowed
        self.key = None
        self.reply = None
        self.actions = []
        self.failure = lambda action, entry: None
        self._port = server.port
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.answer = self._answer
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, headers, request):
        self.actions.append(action := headers["X-Amz-Target"].partition(".")[2])
        if self.reply:
            return self.reply()
        if self.key and f"Credential={self.key}/" not in headers["Authorization"]:
            return _error("ExpiredToken", "The security token included in the request is expired")
        if self.allowed is not None and action.removesuffix("Batch") not in self.allowed:
            return _error("AccessDeniedException", f"not authorized to perform: sqs:{action}")
        failed = []
        for entry in request.get("Entries", [])[:]:
            if failure := self.failure(action, entry):
                request["Entries"].remove(entry)
                code, is_senders = failure
                failed.append({"Id": entry["Id"], "Code": code, "SenderFault": is_senders})
        status, reply = (200, {}) if request.get("Entries") == [] else self._pass(headers, request)
        return status, reply | ({"Failed": failed} if failed else {})

    def _pass(self, headers, request):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as moto:
            del headers["Content-Length"]
            moto.request("POST", "/", json.dumps(request), dict(headers))
            reply = moto.getresponse()
            return reply.status, json.loads(reply.read() or "{}")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with contextlib.suppress(OSError):
            status, reply = self.server.answer(self.headers, request)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


def _error(code, message):
    return 403, {"__type": f"com.amazon.coral.service#{code}", "message": message}


def use_aws_files_in(folder, monkeypatch, endpoint):
    """The SDK then finds nothing of this host's. Returns a function that writes credentials."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "BOTO_"))]:
        monkeypatch.delenv(name)
    own = {"HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": endpoint}
    for name, value in (own | {"AWS_REGION": "us-east-1"}).items():
        monkeypatch.setenv(name, value)
    (folder / ".aws").mkdir()
    text = "[default]\naws_access_key_id = {}\naws_secret_access_key = hunter2\n"
    return lambda key: (folder / ".aws/credentials").write_text(text.format(key))
