"""The types of source, by the value of `source.type`."""

from pipeline.sources.interface import Source
from pipeline.sources.pubsub.source import PubSubSource
from pipeline.sources.rabbitmq.source import RabbitSource
from pipeline.sources.sqs.source import SqsSource

TYPES: dict[str, type[Source]] = {
    "rabbitmq": RabbitSource,
    "sqs": SqsSource,
    "pubsub": PubSubSource,
}
DEFAULT_TYPE = "rabbitmq"
