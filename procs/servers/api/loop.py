"""The API's process. It checks each request, and maps each failure to an HTTP status."""

import asyncio
import difflib
import os
from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote_plus

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from pipeline.common.text import clipped
from pipeline.errors import LogmqError
from pipeline.questions.parameters import Parameter
from pipeline.store.interface import TooSlowError
from procs.runtime.child import Child
from procs.runtime.side_work import SideWork
from procs.servers import serving
from procs.servers.api import routes
from procs.servers.api.description import describe
from procs.servers.api.routes import (
    LISTINGS,
    QUERY_SECONDS,
    Backend,
    BadRequestError,
    Listing,
    Question,
    Switch,
)
from procs.servers.api.slots import BusyError, Slots
from procs.servers.http import HttpServer, has_token

_STALL_TIMEOUT = 30.0
_NICENESS = 10
_SWEEP_INTERVAL = 10.0
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def main(child: Child) -> None:
    os.nice(_NICENESS)
    serving.run(child, partial(_serve, child))


async def _serve(child: Child, stop: asyncio.Event) -> None:
    settings = child.node.settings.api
    backend = Backend(child.node)
    async with HttpServer(Api(child, backend).routes(), _STALL_TIMEOUT) as http:
        tls = serving.reloadable_tls(child, settings.tls_context)
        listener = await serving.listen(
            "api.listen", settings.listen, http.protocol, tls=tls, handshake_timeout=_STALL_TIMEOUT
        )
        child.announce(address=settings.listen)
        sweeper = asyncio.create_task(_drop_old_snapshots(backend))
        await stop.wait()
        sweeper.cancel()
        listener.close()


async def _drop_old_snapshots(backend: Backend) -> None:
    while True:
        await asyncio.sleep(_SWEEP_INTERVAL)
        backend.snapshots.drop_old()


class Api:
    def __init__(self, child: Child, backend: Backend) -> None:
        self._child = child
        self._settings = child.node.settings
        self._backend = backend
        side_work = SideWork(self._settings)
        timeout = QUERY_SECONDS + 1
        # Each kind of request has its own slots, so that a long scan delays no page, and neither
        # delays enabling or disabling a destination.
        self._pages = Slots(2, side_work, timeout)
        self._scans = Slots(1, side_work, timeout)
        self._changes = Slots(1, side_work, timeout)

    def routes(self) -> list[web.RouteDef]:
        gets: dict[str, Handler] = {
            listing.name: partial(self._list, listing) for listing in LISTINGS
        }
        gets["status"] = self._status
        gets["openapi.json"] = self._describe
        posts = {
            f"destinations/{verb}": partial(self._set_enabled, verb == "enable")
            for verb in ("enable", "disable")
        }
        return [
            *(
                web.get(f"/v1/{path}", partial(self._answer, handler))
                for path, handler in gets.items()
            ),
            *(
                web.post(f"/v1/{path}", partial(self._answer, handler))
                for path, handler in posts.items()
            ),
        ]

    async def _answer(self, handler: Handler, request: web.Request) -> web.StreamResponse:
        try:
            if has_token(request, self._settings.api.token):
                response = await handler(request)
            else:
                response = _error(401, "send the header Authorization: Bearer <api.token>")
        except BadRequestError as error:
            response = _error(400, str(error))
        except BusyError:
            response = _error(503, "the API is busy; try again")
        except (TooSlowError, TimeoutError):
            response = _error(
                503, f"the query takes over {QUERY_SECONDS:g} s; narrow it with since or tenant"
            )
        # The details go to the log, since a caller should not see them.
        except LogmqError as error:
            self._child.repeats.warning("query_failed", error=str(error))
            response = _error(503, "Redis or the store is unavailable")
        except Exception:
            self._child.log.error("crashed", exc_info=True)
            response = _error(500, "internal error; see logmq's log")
        self._child.status.counts["api_requests", str(response.status)] += 1
        return response

    async def _list(self, listing: Listing, request: web.Request) -> web.Response:
        given = _read_query(request, listing.parameters)
        for parameter in listing.required:
            if parameter.name not in given:
                raise BadRequestError(f"{parameter.name}: is missing; expected {parameter.metavar}")
        filters = {pair for pair in request.query.items() if pair[0] not in ("limit", "cursor")}
        question = Question(given, (listing.name, frozenset(filters)))
        slots = self._scans if listing.may_scan(self._backend, question) else self._pages
        return _json(await slots.run(partial(listing.answer, self._backend, question)))

    async def _status(self, request: web.Request) -> web.Response:
        _read_query(request, ())
        return _json(await self._pages.run(partial(routes.status, self._backend)))

    async def _set_enabled(self, enable: bool, request: web.Request) -> web.Response:
        _read_query(request, ())
        try:
            ids = msgspec.json.decode(
                await asyncio.wait_for(request.read(), _STALL_TIMEOUT), type=Switch
            )
        except (ValueError, RecursionError) as error:
            raise BadRequestError(f"body: {clipped(str(error), 200)}") from None
        except (web.HTTPException, web.RequestPayloadError, HttpProcessingError, OSError):
            raise BadRequestError("body: is too large, or did not arrive") from None
        if await self._changes.run(partial(routes.set_enabled, self._backend, ids, enable=enable)):
            return web.Response(status=204)
        return _error(404, "that tenant has no such destination")

    async def _describe(self, request: web.Request) -> web.Response:
        _read_query(request, ())
        return web.json_response(describe())


def _read_query(request: web.Request, parameters: Sequence[Parameter]) -> dict[str, Any]:
    known = {parameter.name: parameter for parameter in parameters}
    given = {}
    # aiohttp's own parsing would put U+FFFD in place of bad bytes.
    for pair in filter(None, request.rel_url.raw_query_string.split("&")):
        raw_name, _, value = pair.partition("=")
        name = unquote_plus(raw_name, errors="surrogateescape")
        if name not in known:
            hint = "".join(
                f"; did you mean {meant}?" for meant in difflib.get_close_matches(name, known, 1)
            )
            raise BadRequestError(f"{clipped(name, 100)}: is not a parameter of this route{hint}")
        if name in given:
            raise BadRequestError(f"{name}: is given twice, and takes one value")
        try:
            given[name] = known[name].read_from_url(value)
        except ValueError as error:
            raise BadRequestError(f"{name}: {error}") from None
    return given


def _json(body: bytes) -> web.Response:
    return web.Response(
        body=body, content_type="application/json", headers={"Cache-Control": "no-store"}
    )


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status, headers=_HEADERS.get(status))
