"""A RabbitMQ sink's settings."""

from pipeline.clients.amqp_address import check_amqp, check_amqp_name
from pipeline.common.addresses import mask_url
from pipeline.common.section import require
from pipeline.sinks.interface import Advice, SinkSettings, Sizing, Transport

_SIZING = Sizing(
    "rabbitmq",
    rate=12_000,
    one_process=True,
    when_slow=Advice("concurrency", "raise its concurrency"),
    when_cpu_bound=Advice(None, "a RabbitMQ sink uses only one process, so add a node"),
)


class RabbitSettings(SinkSettings, frozen=True, tag="rabbitmq"):
    PATHS = ("ca_file",)

    url: str = ""
    url_file: str = ""
    ca_file: str = ""
    exchange: str = ""
    # If this is None, each event's topic is its routing key.
    routing_key: str | None = None

    def validate(self, where: str) -> None:
        super().validate(where)
        check_amqp(self.url, self.ca_file, where)
        self.require_single_events(where)
        require(
            self.exchange or self.routing_key,
            f"{where}.exchange: name an exchange; or, to use the default exchange, "
            "set routing_key to the name of a queue",
        )
        check_amqp_name(self.exchange, f"{where}.exchange")
        check_amqp_name(self.routing_key or "", f"{where}.routing_key")

    def masks(self) -> dict[str, object]:
        return {"url": mask_url(self.url)}

    def sizing(self) -> Sizing:
        return _SIZING

    def open(self, requests: int) -> Transport:
        from pipeline.sinks.rabbitmq.transport import RabbitTransport

        return RabbitTransport(
            url=self.url,
            ca_file=self.ca_file,
            exchange=self.exchange,
            routing_key=self.routing_key,
            timeout=self.timeout,
        )
