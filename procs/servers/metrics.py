"""Serves /metrics and /healthz. It is a process of its own, so no scraper can stall the node."""

import asyncio
import contextlib
from collections.abc import Iterator
from functools import partial

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from pipeline.errors import LogmqError
from pipeline.telemetry.model import NodeReport
from pipeline.telemetry.prometheus import families
from procs.runtime import status_socket
from procs.runtime.child import Child
from procs.servers import serving
from procs.servers.http import HttpServer

_STALL_TIMEOUT = 10.0


def main(child: Child) -> None:
    serving.run(child, partial(_serve, child))


async def _serve(child: Child, stop: asyncio.Event) -> None:
    address = child.node.settings.metrics.listen
    async with HttpServer([web.get("/{path:.*}", partial(_get, child))], _STALL_TIMEOUT) as http:
        protocol = partial(http.protocol, half_close=True)
        listener = await serving.listen("metrics.listen", address, protocol)
        child.log.info("listening", address=address)
        child.beat()
        await stop.wait()
        listener.close()


async def _get(child: Child, request: web.Request) -> web.Response:
    page = _PAGES.get("/" + request.path.lstrip("/"))
    if page is None:
        return web.Response(status=404, text="try /metrics or /healthz\n")
    report = None
    with contextlib.suppress(LogmqError):
        report = await asyncio.to_thread(status_socket.ask, child.node.state)
    response = page(report) if report else _unhealthy("the supervisor does not answer")
    response.force_close()
    try:
        await response.prepare(request)
        await response.write_eof()
    except ConnectionError:
        child.log.debug("scrape_failed", exc_info=True)
    return response


class _Snapshot(Collector):
    def __init__(self, report: NodeReport) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        return families(self._report)


def _metrics(report: NodeReport) -> web.Response:
    registry = CollectorRegistry()
    registry.register(_Snapshot(report))
    return web.Response(
        body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
    )


def _health(report: NodeReport) -> web.Response:
    problems = [f"{name} is unavailable" for name in ("redis", "store") if name in report.outages]
    if "stages" in report.outages:
        problems.append("the stages keep crashing")
    if report.state not in ("ready", "reloading"):
        problems.append(f"the node is {report.state}")
    return _unhealthy("; ".join(problems)) if problems else web.Response(text="ok\n")


def _unhealthy(cause: str) -> web.Response:
    return web.Response(status=503, text=f"{cause}\n")


_PAGES = {"/metrics": _metrics, "/healthz": _health}
