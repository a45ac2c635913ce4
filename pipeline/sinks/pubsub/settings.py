"""A Pub/Sub sink's settings."""

from pipeline.clients.pubsub_address import check_pubsub
from pipeline.common.section import MASK
from pipeline.sinks.interface import Advice, SinkSettings, Sizing, Transport

# Many sends share one call, so the number of threads does not limit the concurrency.
_SIZING = Sizing("pubsub", rate=20_000, when_slow=Advice("concurrency", "raise its concurrency"))


class PubSubSettings(SinkSettings, frozen=True, tag="pubsub"):
    PATHS = ("ca_file", "credentials_file")

    url: str = ""
    url_file: str = ""
    ca_file: str = ""
    endpoint: str = ""
    credentials: str = ""
    credentials_file: str = ""

    def validate(self, where: str) -> None:
        super().validate(where)
        check_pubsub(self, "topic", where)
        self.require_single_events(where)

    def masks(self) -> dict[str, object]:
        return {"credentials": self.credentials and MASK}

    def sizing(self) -> Sizing:
        return _SIZING

    def open(self, requests: int) -> Transport:
        from pipeline.sinks.pubsub.transport import PubSubTransport

        return PubSubTransport(self, requests, self.timeout)
