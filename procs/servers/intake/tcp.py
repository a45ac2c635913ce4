"""Takes NDJSON over TCP. The protocol has no replies, so an invalid line is dead-lettered."""

import asyncio
import contextlib
import socket

from pipeline.entry import parsing
from pipeline.entry.files import LINE_SLACK, clean_line
from pipeline.entry.lines import LineSplitter, Overlong
from pipeline.entry.malformed import identify
from pipeline.errors import EntryError
from procs.runtime.child import Child
from procs.servers.intake.publisher import Publisher

_READ_BYTES = 64 * 1024
# Only a few lines longer than one read are held at once, so that together they fit in this.
_LONG_LINES_BYTES = 128 * 2**20
# Of the invalid lines in one read, only this many are logged with their own reason.
_MAX_LOGGED_REASONS = 20
_TIME_TO_FINISH = 1.0  # At a stop, senders get this long to finish.


class TcpIntake:
    def __init__(self, child: Child, publisher: Publisher) -> None:
        self._child = child
        self._publisher = publisher
        self._max_bytes = child.node.settings.broker.max_entry_bytes
        self._stall_timeout = child.node.settings.intake.stall_timeout
        self._long_lines = asyncio.Semaphore(max(1, _LONG_LINES_BYTES // self._max_bytes))
        self._open: dict[asyncio.Task[None], asyncio.StreamWriter] = {}

    @property
    def connections(self) -> int:
        return len(self._open)

    def protocol(self) -> asyncio.BaseProtocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(_READ_BYTES // 2), self._accept)

    async def close(self) -> None:
        for writer in self._open.values():
            if writer.can_write_eof():
                with contextlib.suppress(OSError):
                    writer.write_eof()
        if self._open:
            await asyncio.wait(self._open, timeout=_TIME_TO_FINISH)
        for writer in self._open.values():
            writer.transport.abort()
        await asyncio.gather(*self._open)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError):
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        task = asyncio.create_task(self._serve(reader, writer))
        self._open[task] = writer
        task.add_done_callback(self._open.pop)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        splitter = LineSplitter(self._max_bytes + LINE_SLACK)
        try:
            while await self._read_lines(reader, splitter):
                # This keeps a sender that always has data ready from starving the others.
                await asyncio.sleep(0)
        except TimeoutError:
            self._child.status.counts["intake_refused", "tcp", "stalled"] += 1
            self._child.repeats.warning("connection_stalled", setting="intake.stall_timeout")
        except OSError as error:
            self._child.repeats.warning("connection_lost", error=str(error))
        finally:
            writer.transport.abort()
        await self._take(splitter.finish())

    async def _read_lines(self, reader: asyncio.StreamReader, splitter: LineSplitter) -> bool:
        """Reads to the end of at least one line. Returns False at the end of the stream."""
        # A connection that is idle between lines is not stalled, so this read has no timeout.
        data = b"" if splitter.partial else await reader.read(_READ_BYTES)
        lines = splitter.feed(data)
        async with contextlib.AsyncExitStack() as read_scope:
            if splitter.partial and not lines:
                lines = await self._finish_line(reader, splitter, _READ_BYTES)
            if len(splitter.partial) > _READ_BYTES and not lines:
                await read_scope.enter_async_context(self._long_lines)
                lines = await self._finish_line(reader, splitter, self._max_bytes + LINE_SLACK)
            await self._take(lines)
        return not reader.at_eof()

    async def _finish_line(
        self, reader: asyncio.StreamReader, splitter: LineSplitter, max_bytes: int
    ) -> list[bytes | Overlong]:
        async with asyncio.timeout(self._stall_timeout):
            while len(splitter.partial) <= max_bytes and (data := await reader.read(_READ_BYTES)):
                if lines := splitter.feed(data):
                    return lines
        return []

    async def _take(self, lines: list[bytes | Overlong]) -> None:
        good = []
        bad = []
        reasons = []
        for line in lines:
            if isinstance(line, Overlong):
                bad.append(line.head)
                reasons.append(f"{parsing.too_large(self._max_bytes)}; only its start was kept")
            elif body := clean_line(line):
                try:
                    parsing.check(body, self._max_bytes)
                    good.append(body)
                except EntryError as error:
                    bad.append(body)
                    reasons.append(str(error))
        if bad:
            self._child.status.counts["intake_refused", "tcp", "invalid"] += len(bad)
        for body, reason in zip(bad[:_MAX_LOGGED_REASONS], reasons, strict=False):
            self._child.repeats.warning("dead_lettered", reason=reason, **identify(body))
        if len(bad) > _MAX_LOGGED_REASONS:
            self._child.repeats.warning(
                "dead_lettered", len(bad) - _MAX_LOGGED_REASONS, reason="various"
            )
        await self._publisher.add_lines(good)
        await self._publisher.add_lines(bad, reasons)
