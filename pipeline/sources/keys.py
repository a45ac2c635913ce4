"""The keys of the section [source]. All types of source share this one flat section."""

from typing import Literal

from pipeline.common.addresses import mask_url
from pipeline.common.section import MASK, MIB, Bytes, Section


class SourceKeys(Section, frozen=True):
    PATHS = ("ca_file", "credentials_file")

    type: str = ""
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
    credentials: str = ""
    credentials_file: str = ""
    max_waiting_bytes: Bytes = 256 * MIB
    when_full: Literal["auto", "reject", "block"] = "auto"

    def masks(self) -> dict[str, object]:
        return {
            "url": mask_url(self.url),
            "secret_access_key": self.secret_access_key and MASK,
            "credentials": self.credentials and MASK,
        }
