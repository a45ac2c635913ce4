"""Serves POST /entries, which accepts either all of a request's entries or none."""

import asyncio
import contextlib
import io
import zlib
from collections.abc import Iterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from pipeline.entry.files import read_entries
from pipeline.errors import EntryError
from procs.runtime.child import Child
from procs.servers.http import READ_BYTES, bearer_token, is_same_secret
from procs.servers.intake.publisher import Publisher
from procs.servers.intake.writer import Answer

# This limits a body after decompression. It is raised if one entry of the largest size would not
# fit.
_MAX_REQUEST_BYTES = 16 * 2**20
_SMALL_BODY_BYTES = READ_BYTES
# To bound memory, only this many bodies larger than _SMALL_BODY_BYTES are held at once.
_MAX_LARGE_BODIES = 8
_GZIP = 16 + zlib.MAX_WBITS
_RETRY_SOON = {"Retry-After": "1"}


class _RefusedError(Exception):
    def __init__(self, status: int, reason: str, message: str, headers: dict[str, str]) -> None:
        self.reason = reason
        self.response = web.json_response({"error": message}, status=status, headers=headers)


class _Gunzip:
    """Decompresses a gzip body. aiohttp's decompression would accept a truncated one."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(wbits=_GZIP)

    @property
    def is_whole(self) -> bool:
        return self._member.eof

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data:
            if self._member.eof:  # A gzip body may have several members, as `cat a.gz b.gz` makes.
                self._member = zlib.decompressobj(wbits=_GZIP)
            yield self._member.decompress(data, _SMALL_BODY_BYTES)
            data = self._member.unused_data or self._member.unconsumed_tail


def _encoding(request: web.Request) -> str:
    return request.headers.get("Content-Encoding", "").lower()


class HttpIntake:
    def __init__(self, child: Child, publisher: Publisher) -> None:
        self._child = child
        self._publisher = publisher
        self._settings = child.node.settings.intake
        self._max_entry_bytes = child.node.settings.broker.max_entry_bytes
        self._limit = max(_MAX_REQUEST_BYTES, self._max_entry_bytes + _SMALL_BODY_BYTES)
        self._large_body_slots = asyncio.Semaphore(_MAX_LARGE_BODIES)

    async def post(self, request: web.Request) -> web.Response:
        try:
            self._check_head(request)
            async with contextlib.AsyncExitStack() as request_scope:
                return await self._publish(await self._read_entries(request, request_scope))
        except _RefusedError as refusal:
            self._child.status.counts["intake_refused", "http", refusal.reason] += 1
            self._child.repeats.warning("request_refused", reason=refusal.reason)
            if not request.content.is_eof():
                refusal.response.force_close()
            return refusal.response

    def _check_head(self, request: web.Request) -> None:
        if self._settings.token and not is_same_secret(bearer_token(request), self._settings.token):
            message = "send the header Authorization: Bearer <intake.token>"
            raise _RefusedError(401, "token", message, {"WWW-Authenticate": "Bearer"})
        if _encoding(request) not in ("", "identity", "gzip"):
            raise _RefusedError(415, "invalid", "Content-Encoding must be gzip or absent", {})
        self._check_size(request.content_length or 0)

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            message = f"a request is limited to {self._limit} bytes after decompression"
            raise _RefusedError(413, "too_large", message, {})

    async def _read_entries(
        self, request: web.Request, request_scope: contextlib.AsyncExitStack
    ) -> list[bytes]:
        body = io.BytesIO()
        received = 0
        unzip = _Gunzip() if _encoding(request) == "gzip" else None
        try:
            async with asyncio.timeout(self._settings.stall_timeout):
                async for chunk in request.content.iter_chunked(_SMALL_BODY_BYTES):
                    received += len(chunk)
                    self._check_size(received)
                    for part in unzip.feed(chunk) if unzip else [chunk]:
                        if body.tell() <= _SMALL_BODY_BYTES < body.tell() + len(part):
                            await request_scope.enter_async_context(self._large_body_slots)
                        self._check_size(body.tell() + len(part))
                        body.write(part)
            if unzip and not unzip.is_whole:
                raise zlib.error
            is_large = body.tell() > _SMALL_BODY_BYTES
            body.seek(0)
            entries = read_entries(body, self._max_entry_bytes)
            return await asyncio.to_thread(list, entries) if is_large else list(entries)
        except TimeoutError:
            message = "the body did not arrive within intake.stall_timeout"
            raise _RefusedError(408, "stalled", message, {}) from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError, zlib.error):
            raise _RefusedError(400, "invalid", "the body is cut short or not gzip", {}) from None
        except EntryError as error:
            raise _RefusedError(400, "invalid", str(error), {}) from None

    async def _publish(self, bodies: list[bytes]) -> web.Response:
        if not bodies:
            raise _RefusedError(400, "invalid", "the body holds no entry", {})
        answer = await self._publisher.add_request(bodies)
        if answer is Answer.TAKEN:
            self._child.status.counts["intake_accepted", "http"] += len(bodies)
            return web.json_response({"accepted": len(bodies)}, status=202)
        if answer is Answer.UNAVAILABLE:
            raise _RefusedError(
                503, answer.value, "the broker cannot take entries now", _RETRY_SOON
            )
        if self._settings.flow_control:
            message = "the stream holds more than intake.max_backlog unfinished entries"
            raise _RefusedError(429, answer.value, message, _RETRY_SOON)
        self._publisher.count_drop("http", len(bodies))
        return web.json_response({"accepted": 0, "dropped": len(bodies)}, status=202)
