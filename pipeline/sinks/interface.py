"""What a delivery process needs from a way of sending."""

from collections.abc import Sequence
from typing import Protocol

from pipeline.flow.work import Parcel, Result
from pipeline.settings.sizing import SinkPlan

Sent = tuple[list[Parcel], Result]


class Transport(Protocol):
    """No method blocks."""

    def start(self, batches: Sequence[list[Parcel]], now: float) -> None: ...

    def collect(self, now: float) -> list[Sent]:
        """The sends that have ended."""

    def fileno(self) -> int:
        """Readable when `collect` has work to do."""

    def wake_at(self) -> float:
        """When to call `collect` even if nothing is readable."""


def open_transport(sink: SinkPlan, requests: int) -> Transport:
    if sink.client == "curl":
        from pipeline.sinks.http.curl_client import CurlTransport

        return CurlTransport(sink, requests)
    if sink.client == "requests":
        from pipeline.sinks.http.requests_client import RequestsTransport

        return RequestsTransport(sink, requests)
    from pipeline.sinks.file import FileTransport

    return FileTransport(sink.settings.path)


def ndjson(batch: Sequence[Parcel]) -> bytes:
    return b"\n".join([*[parcel.body for parcel in batch], b""])
