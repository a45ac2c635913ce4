"""An SQS queue as a type of source."""

from pipeline.clients.sqs_address import check_sqs
from pipeline.common.section import require
from pipeline.sources.interface import Consumer, QueueDepth, Room, Source


class SqsSource(Source):
    OWN_KEYS = ("region", "endpoint", "access_key_id", "secret_access_key")

    @property
    def name(self) -> str:
        return f"the SQS queue {self._keys.url.rpartition('/')[2]}"

    def check(self, where: str) -> None:
        keys = self._keys
        require(keys.queue == "logmq", f"{where}.queue: an SQS queue is named by {where}.url")
        check_sqs(keys, where)

    def check_unused(self, where: str) -> None:
        keys = self._keys
        require(not keys.url.startswith("http"), f'{where}.url: for SQS, also set type = "sqs"')

    def open(self, capacity: Room) -> Consumer:
        from pipeline.sources.sqs.consumer import SqsConsumer

        return SqsConsumer(self._keys)

    def ask_depth(self) -> QueueDepth:
        from pipeline.sources.sqs.consumer import ask_depth

        return ask_depth(self._keys)
