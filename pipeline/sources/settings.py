"""The section [source]: its keys, joined to the type of source that they choose."""

from typing import TYPE_CHECKING, Literal

from pipeline.errors import SettingsError
from pipeline.sources.interface import Source
from pipeline.sources.keys import SourceKeys
from pipeline.sources.types import DEFAULT_TYPE, TYPES

# msgspec checks a value against the registered names, which mypy cannot compute.
if TYPE_CHECKING:
    _TypeName = str
else:
    _TypeName = Literal[tuple(TYPES)]


class SourceSettings(SourceKeys, frozen=True):
    type: _TypeName = DEFAULT_TYPE

    @property
    def name(self) -> str:
        return source_of(self).name

    @property
    def why_uncounted(self) -> str:
        return source_of(self).why_uncounted

    def validate(self, where: str) -> None:
        if not self.url:
            return
        for name, other in TYPES.items():
            if name != self.type:
                other(self).check_unused(where)
        for key in self.__struct_fields__:
            owners = [name for name, kind in TYPES.items() if key in kind.OWN_KEYS]
            if owners and self.type not in owners and getattr(self, key):
                names = " or ".join(f'"{name}"' for name in owners)
                raise SettingsError(f"{where}.{key}: only for type = {names}")
        source_of(self).check(where)


def source_of(settings: SourceSettings) -> Source:
    """Returns the queue that the settings name, without connecting to it."""
    return TYPES[settings.type](settings)
