"""The section [store]."""

from typing import Annotated

from msgspec import Meta

from pipeline.common.addresses import mask_url
from pipeline.common.section import Section
from pipeline.common.tls import check_ca_file
from pipeline.store.types import check_url


class StoreSettings(Section, frozen=True):
    PATHS = ("ca_file",)

    url: str = ""
    url_file: str = ""
    ca_file: str = ""
    retention_days: Annotated[float, Meta(ge=0, le=36500)] = 0

    def validate(self, where: str) -> None:
        if self.url:
            check_url(self.url, where, self.ca_file)
        if self.ca_file:
            check_ca_file(self.ca_file, f"{where}.ca_file")

    def masks(self) -> dict[str, object]:
        return {"url": mask_url(self.url)}
