"""An SQS sink's settings."""

from pipeline.clients.sqs_address import check_sqs
from pipeline.common.section import MASK
from pipeline.sinks.interface import Advice, SinkSettings, Sizing, Transport

# Up to ten sends share one call, so 320 sends at once need only 32 threads.
_SIZING = Sizing(
    "sqs", rate=5_000, threads=320, when_slow=Advice("concurrency", "raise its concurrency")
)


class SqsSettings(SinkSettings, frozen=True, tag="sqs"):
    PATHS = ("ca_file",)

    url: str = ""
    url_file: str = ""
    ca_file: str = ""
    region: str = ""
    endpoint: str = ""
    access_key_id: str = ""
    secret_access_key: str = ""
    secret_access_key_file: str = ""

    def validate(self, where: str) -> None:
        super().validate(where)
        check_sqs(self, where)
        self.require_single_events(where)

    def masks(self) -> dict[str, object]:
        return {"secret_access_key": self.secret_access_key and MASK}

    def sizing(self) -> Sizing:
        return _SIZING

    def open(self, requests: int) -> Transport:
        from pipeline.sinks.sqs.transport import SqsTransport

        return SqsTransport(self, requests, self.timeout)
