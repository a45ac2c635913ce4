"""A RabbitMQ queue as a type of source."""

from pipeline.clients.amqp_address import check_amqp, check_amqp_name
from pipeline.common.section import require
from pipeline.sources.interface import Consumer, QueueDepth, Room, Source


class RabbitSource(Source):
    @property
    def name(self) -> str:
        return f"the RabbitMQ queue {self._keys.queue}"

    def check(self, where: str) -> None:
        keys = self._keys
        require(keys.queue, f"{where}.queue: is empty")
        check_amqp_name(keys.queue, f"{where}.queue")
        check_amqp_name(keys.dead_letter_queue, f"{where}.dead_letter_queue")
        check_amqp(keys.url, keys.ca_file, where)

    def open(self, capacity: Room) -> Consumer:
        from pipeline.sources.rabbitmq.consumer import RabbitConsumer

        return RabbitConsumer(self._keys, capacity)

    def ask_depth(self) -> QueueDepth:
        from pipeline.sources.rabbitmq.consumer import ask_depth

        return ask_depth(self._keys)
