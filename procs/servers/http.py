"""An HTTP server on aiohttp that disconnects clients which stall."""

import asyncio
import hmac
import time
from collections.abc import Iterable
from typing import Self

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from pipeline.flow import NEVER

READ_BYTES = 64 * 1024
# After a refusal, the rest of the request is read for this long. Closing a socket with unread data
# resets the connection, and the client would never see the refusal.
LINGER = 10.0
_STALL_CHECK_INTERVAL = 0.5
_REFUSALS = {
    400: "the request is not valid HTTP, or its URL or a header is too long",
    404: "there is no such route",
    405: "this route takes only {allowed}",
    417: "Expect must be 100-continue or absent",
}


def bearer_token(request: web.Request) -> str:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return given if scheme.lower() == "bearer" else ""


class UnreadableBodyError(Exception):
    """The body is too large, or did not arrive."""


async def read_body(request: web.Request, timeout: float) -> bytes:
    try:
        return await asyncio.wait_for(request.read(), timeout)
    except (web.HTTPException, web.RequestPayloadError, HttpProcessingError, OSError):
        raise UnreadableBodyError from None


def is_same_secret(given: str, secret: str) -> bool:
    """Compares in constant time. Nothing matches a secret that is not set."""
    matches = hmac.compare_digest(given.encode(errors="surrogateescape"), secret.encode())
    return matches and bool(secret)


class _JsonErrors(web.RequestHandler):
    """Rewrites aiohttp's own errors as JSON. No middleware could, since some come before those."""

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        is_own = resp.content_type in ("application/json", "text/html")
        if resp.status >= 400 and not (resp.prepared or is_own):
            resp = _as_json(resp)
        return await super().finish_response(request, resp, start_time)


def _as_json(refusal: web.StreamResponse) -> web.Response:
    """Returns the refusal as JSON, without aiohttp's text, which may quote a header's token."""
    allowed = refusal.headers.get("Allow")
    message = _REFUSALS.get(refusal.status, refusal.reason.lower()).format(allowed=allowed)
    headers = {"Allow": allowed} if allowed else None
    response = web.json_response({"error": message}, status=refusal.status, headers=headers)
    if refusal.keep_alive is False:
        response.force_close()
    return response


class _HalfClosing(_JsonErrors):
    def eof_received(self) -> bool:  # type: ignore[override]
        asyncio.get_running_loop().call_later(LINGER, self.force_close)
        return True  # This keeps the connection open for the reply.


class HttpServer:
    """Closes any connection that takes longer than `stall_timeout` to send a request's headers."""

    def __init__(self, routes: Iterable[web.RouteDef], stall_timeout: float) -> None:
        self._stall_timeout = stall_timeout
        self._quiet_since: dict[web.RequestHandler, float] = {}
        app = web.Application(middlewares=[self._note_activity])
        app.add_routes(routes)
        self._runner = web.AppRunner(app, shutdown_timeout=2)

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        assert self._runner.server is not None
        self._server = self._runner.server
        self._closer = asyncio.create_task(self._close_stalled())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closer.cancel()
        await self._runner.cleanup()

    @property
    def connections(self) -> int:
        return len(self._server.connections)

    def protocol(self, *, half_close: bool = False) -> asyncio.BaseProtocol:
        """Returns the protocol for a new connection.

        With `half_close`, a client that shuts down its sending side, as `nc -N` does, still gets a
        reply.
        """
        return (_HalfClosing if half_close else _JsonErrors)(
            self._server,
            loop=asyncio.get_running_loop(),
            lingering_time=LINGER,
            read_bufsize=READ_BYTES,
            auto_decompress=False,
        )

    @web.middleware
    async def _note_activity(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._quiet_since[request.protocol] = NEVER
        try:
            return await handler(request)
        finally:
            self._quiet_since[request.protocol] = time.monotonic()

    async def _close_stalled(self) -> None:
        while True:
            await asyncio.sleep(_STALL_CHECK_INTERVAL)
            now = time.monotonic()
            self._quiet_since = {c: self._quiet_since.get(c, now) for c in self._server.connections}
            for connection, since in self._quiet_since.items():
                if now - since > self._stall_timeout:
                    connection.force_close()
