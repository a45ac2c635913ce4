"""The section [outpost]."""

from pipeline.common.addresses import host_and_port
from pipeline.common.section import Section


class OutpostSettings(Section, frozen=True):
    PATHS = ("config",)

    enabled: bool = False
    config: str = ""
    health: str = "0.0.0.0:3333"

    def validate(self, where: str) -> None:
        if self.enabled and self.health:
            host_and_port(self.health, f"{where}.health")
