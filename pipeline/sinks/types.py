"""Lists the types of sink. No other module needs to know which types exist."""

from pipeline.sinks.email.settings import EmailSettings
from pipeline.sinks.file import FileSettings
from pipeline.sinks.http.settings import HttpSettings
from pipeline.sinks.interface import SinkSettings
from pipeline.sinks.pubsub.settings import PubSubSettings
from pipeline.sinks.rabbitmq.settings import RabbitSettings
from pipeline.sinks.sqs.settings import SqsSettings

_TYPES = (
    HttpSettings,
    FileSettings,
    EmailSettings,
    RabbitSettings,
    SqsSettings,
    PubSubSettings,
)
TYPES: dict[str, type[SinkSettings]] = {str(t.__struct_config__.tag): t for t in _TYPES}
DEFAULT_TYPE = "http"

# Programs rely on `check --json` printing these keys for every sink. So a type of sink that lacks
# one of the keys prints the value below, and accepts that same value in its settings.
SHARED_DEFAULTS: dict[str, object] = {
    "url": "",
    "url_file": "",
    "path": "",
    "secret": "",
    "secret_file": "",
    "signature": "standard",
    "headers": {},
    "ca_file": "",
    "client": "auto",
}
