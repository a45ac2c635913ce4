"""Serves /metrics and /healthz. It is a process of its own, so no scraper can stall the node."""

import socket
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from pipeline.common.addresses import host_and_port
from pipeline.errors import LogmqError
from pipeline.telemetry.model import NodeReport
from pipeline.telemetry.prometheus import families
from procs.runtime import status_socket
from procs.runtime.child import BEAT_INTERVAL, Child
from procs.runtime.state_dir import StateDir

_TEXT = "text/plain; charset=utf-8"


class _Snapshot(Collector):
    def __init__(self, report: NodeReport) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        return families(self._report)


def _respond(state: StateDir, path: str) -> tuple[HTTPStatus, str, bytes]:
    if path not in ("/metrics", "/healthz"):
        return HTTPStatus.NOT_FOUND, _TEXT, b"try /metrics or /healthz\n"
    try:
        report = status_socket.ask(state)
    except LogmqError:
        report = None
    if report is None:
        return HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, b"the supervisor does not answer\n"
    if path == "/metrics":
        registry = CollectorRegistry()
        registry.register(_Snapshot(report))
        return HTTPStatus.OK, CONTENT_TYPE_LATEST, generate_latest(registry)
    problems = [f"{name} is unavailable" for name in ("redis", "store") if name in report.outages]
    if report.state not in ("ready", "reloading"):
        problems.append(f"the node is {report.state}")
    status = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
    return status, _TEXT, f"{'; '.join(problems) or 'ok'}\n".encode()


def main(child: Child) -> None:
    listen = child.node.settings.metrics.listen
    host, port = host_and_port(listen, "metrics.listen")

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, content_type, body = _respond(child.node.state, self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """A scrape is not news."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, request: object, client_address: object) -> None:
            child.log.debug("scrape_failed", exc_info=True)

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise LogmqError(f"metrics.listen: cannot listen on {listen}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, args=[None], daemon=True).start()
    child.log.info("listening", address=listen)
    child.beat()
    while not child.stopping:
        child.take_orders(wait=BEAT_INTERVAL)
        child.beat_if_due()
