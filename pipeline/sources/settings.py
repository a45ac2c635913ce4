"""The section [source]."""

from typing import Literal

from pipeline.clients.amqp_address import check_amqp, check_amqp_name
from pipeline.clients.sqs_address import check_sqs
from pipeline.common.addresses import mask_url
from pipeline.common.section import MASK, MIB, Bytes, Section, require

_SQS_KEYS = ("region", "endpoint", "access_key_id", "secret_access_key")


class SourceSettings(Section, frozen=True):
    PATHS = ("ca_file",)

    type: Literal["rabbitmq", "sqs"] = "rabbitmq"
    url: str = ""
    url_file: str = ""
    ca_file: str = ""
    queue: str = "logmq"
    dead_letter_queue: str = ""
    region: str = ""
    endpoint: str = ""
    access_key_id: str = ""
    secret_access_key: str = ""
    secret_access_key_file: str = ""
    max_waiting_bytes: Bytes = 256 * MIB
    when_full: Literal["auto", "reject", "block"] = "auto"

    @property
    def name(self) -> str:
        if self.type == "sqs":
            return f"the SQS queue {self.url.rpartition('/')[2]}"
        return f"the RabbitMQ queue {self.queue}"

    def validate(self, where: str) -> None:
        if not self.url:
            return
        if self.type == "sqs":
            require(self.queue == "logmq", f"{where}.queue: an SQS queue is named by {where}.url")
            check_sqs(self, where)
            return
        require(not self.url.startswith("http"), f'{where}.url: for SQS, also set type = "sqs"')
        for key in _SQS_KEYS:
            require(not getattr(self, key), f'{where}.{key}: only for type = "sqs"')
        require(self.queue, f"{where}.queue: is empty")
        check_amqp_name(self.queue, f"{where}.queue")
        check_amqp_name(self.dead_letter_queue, f"{where}.dead_letter_queue")
        check_amqp(self.url, self.ca_file, where)

    def masks(self) -> dict[str, object]:
        return {"url": mask_url(self.url), "secret_access_key": self.secret_access_key and MASK}
