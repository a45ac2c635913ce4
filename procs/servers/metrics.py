"""Serves /metrics and /healthz, in a process of its own so that no scraper can stall the node."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from pipeline.entry.times import format_us
from pipeline.errors import LogmqError
from pipeline.outpost import health
from pipeline.telemetry.model import NodeReport
from pipeline.telemetry.prometheus import families
from procs.runtime import status_socket
from procs.runtime.child import Child
from procs.servers import serving
from procs.servers.http import HttpServer

Page = Callable[[NodeReport | None], web.Response]

_STALL_TIMEOUT = 10.0


def main(child: Child) -> None:
    serving.run(child, partial(_serve, child))


async def _serve(child: Child, stop: asyncio.Event) -> None:
    settings = child.node.settings
    ports: list[tuple[str, str, dict[str, Page]]] = [
        ("metrics.listen", settings.metrics.listen, _PAGES),
        (
            "outpost.health",
            settings.mode.health_address,
            dict.fromkeys(health.PATHS, _outposts_health),
        ),
    ]
    async with contextlib.AsyncExitStack() as stack:
        for setting, address, pages in [port for port in ports if port[1]]:
            routes = [web.get("/{path:.*}", partial(_get, child, pages))]
            http = await stack.enter_async_context(HttpServer(routes, _STALL_TIMEOUT))
            protocol = partial(http.protocol, half_close=True)
            stack.callback((await serving.listen(setting, address, protocol)).close)
            child.log.info("listening", address=address)
        child.send_heartbeat()
        await stop.wait()


async def _get(child: Child, pages: dict[str, Page], request: web.Request) -> web.Response:
    page = pages.get("/" + request.path.lstrip("/"))
    if page is None:
        return web.json_response({"error": f"try {' or '.join(pages)}"}, status=404)
    report = None
    with contextlib.suppress(LogmqError):
        report = await asyncio.to_thread(status_socket.ask, child.node.state)
    response = page(report)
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


def _metrics(report: NodeReport | None) -> web.Response:
    if report is None:
        return _health(report)
    registry = CollectorRegistry()
    registry.register(_Snapshot(report))
    return web.Response(
        body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
    )


def _health(report: NodeReport | None) -> web.Response:
    if report is None:
        return _unhealthy("the supervisor does not answer")
    down = [name for name in ("redis", "store", "source") if name in report.outages]
    problems = [f"{name} is unavailable" for name in down]
    if "stages" in report.outages:
        problems.append("the stages keep crashing")
    if report.state not in ("ready", "reloading"):
        problems.append(f"the node is {report.state}")
    return _unhealthy("; ".join(problems)) if problems else web.Response(text="ok\n")


def _outposts_health(report: NodeReport | None) -> web.Response:
    """Answers Outpost's health route. Like Outpost, it stays healthy during an outage.

    Otherwise a liveness probe would restart logmq, and the queue would count a failed delivery of
    every message that logmq held.
    """
    is_healthy = report is not None and "stages" not in report.outages
    body = health.health_body(is_healthy=is_healthy, timestamp=format_us(time.time_ns() // 1000))
    return web.json_response(body, status=200 if is_healthy else 503)


def _unhealthy(cause: str) -> web.Response:
    return web.Response(status=503, text=f"{cause}\n")


_PAGES: dict[str, Page] = {"/metrics": _metrics, "/healthz": _health}
