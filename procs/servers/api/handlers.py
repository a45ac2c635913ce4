"""Checks each request to /v1, and maps each failure to an HTTP status."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from pipeline.common.text import clipped
from pipeline.errors import LogmqError
from pipeline.questions.parameters import Parameter
from pipeline.store.interface import TooSlowError
from procs.runtime.child import Child
from procs.runtime.side_work import SideWork
from procs.servers.api import routes
from procs.servers.api.description import describe
from procs.servers.api.forms import Form
from procs.servers.api.routes import (
    LISTINGS,
    QUERY_SECONDS,
    STALL_TIMEOUT,
    Backend,
    BadRequestError,
    Listing,
    Question,
    Switch,
)
from procs.servers.api.slots import BusyError, Slots
from procs.servers.api.tokens import Tokens, TooManyGuessesError
from procs.servers.http import UnreadableBodyError, bearer_token, read_body

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "10"},
    503: {"Retry-After": "1"},
}


class Api:
    def __init__(self, child: Child, backend: Backend, tokens: Tokens) -> None:
        self._child = child
        self._tokens = tokens
        self._backend = backend
        side_work = SideWork(child.node.settings)
        timeout = QUERY_SECONDS + 1
        # Each kind of request has its own slots, so that a long scan delays no page, and neither
        # delays enabling or disabling a destination.
        self._pages = Slots(2, timeout, side_work)
        self._scans = Slots(1, timeout, side_work)
        self._changes = Slots(1, timeout, side_work)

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
        response: web.StreamResponse
        try:
            role = await self._tokens.role_of(bearer_token(request), request.remote)
            if role is None:
                response = _error(401, "send the header Authorization: Bearer <api.token>")
            elif role == "reader" and request.method == "POST":
                response = _error(403, "api.read_token can change nothing")
            else:
                response = await handler(request)
        except TooManyGuessesError:
            response = _error(429, "too many wrong tokens have come from this address; try again")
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
        given = _read_query(request, listing.parameters, listing.required)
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
            ids = msgspec.json.decode(await read_body(request, STALL_TIMEOUT), type=Switch)
        except (ValueError, RecursionError) as error:
            raise BadRequestError(f"body: {clipped(str(error), 200)}") from None
        except UnreadableBodyError:
            raise BadRequestError("body: is too large, or did not arrive") from None
        if await self._changes.run(partial(routes.set_enabled, self._backend, ids, enable=enable)):
            return web.Response(status=204)
        return _error(404, "that tenant has no such destination")

    async def _describe(self, request: web.Request) -> web.Response:
        _read_query(request, ())
        return web.json_response(describe())


def _read_query(
    request: web.Request, parameters: Sequence[Parameter], required: Sequence[Parameter] = ()
) -> dict[str, Any]:
    form = Form(request.rel_url.raw_query_string, parameters)
    form.require(required)
    for name, problem in form.errors.items():
        raise BadRequestError(f"{name}: {problem}")
    return form.given


def _json(body: bytes) -> web.Response:
    return web.Response(
        body=body, content_type="application/json", headers={"Cache-Control": "no-store"}
    )


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status, headers=_HEADERS.get(status))
