"""The section [store]."""

import re
from typing import Annotated

from msgspec import Meta

from pipeline.common.addresses import ENCODE_HINT, mask_url
from pipeline.common.section import Section, require, require_extra

_SQLITE_URL = re.compile(r"sqlite:/{3,}.+")
_POSTGRES_URL = re.compile(r"postgres(ql)?://([^/?@]*@)?[^@?]*(\?[^@]*)?")


class StoreSettings(Section, frozen=True):
    url: str = ""
    url_file: str = ""
    retention_days: Annotated[float, Meta(ge=0, le=36500)] = 0

    def validate(self, where: str) -> None:
        if self.url and not _SQLITE_URL.fullmatch(self.url):
            require(
                _POSTGRES_URL.fullmatch(self.url),
                f"{where}.url: expected sqlite:///absolute/path or "
                f"postgresql://user@host/database; {ENCODE_HINT}",
            )
            require_extra("postgres", "psycopg", f"{where}.url: PostgreSQL")

    def masks(self) -> dict[str, object]:
        return {"url": mask_url(self.url)}
