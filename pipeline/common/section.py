"""The base class and the value types for sections of the settings.

Each part of logmq defines its own section, which validates itself and masks its own secrets.
"""

import importlib.util
from typing import Annotated, ClassVar

from msgspec import Meta, Struct

from pipeline.errors import SettingsError

MIB = 2**20
MASK = "***"
_YEAR = 365 * 86400

Seconds = Annotated[float, Meta(ge=0, le=_YEAR)]
Timeout = Annotated[float, Meta(ge=0.001, le=86400)]
Count = Annotated[int, Meta(ge=1, le=10**9)]
CountOrOff = Annotated[int, Meta(ge=0, le=10**9)]
Bytes = Annotated[int, Meta(ge=1, le=2**50)]
Processes = Annotated[int, Meta(ge=1, le=256)]
Name = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]+\Z")]


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """One table of the settings.

    If a section has both `x` and `x_file`, then `x` is a secret, and `x_file` may name a file to
    read it from. But if `x_file` is in PATHS, the file is left for the section's user to read.
    """

    # These are the keys whose values are file paths.
    PATHS: ClassVar[tuple[str, ...]] = ()

    def validate(self, where: str) -> None:
        """Checks what the types cannot express, and raises SettingsError.

        `where` is the section's name, such as "sinks[0]". An error names the key, and never quotes
        a secret.
        """

    def masks(self) -> dict[str, object]:
        """Returns the keys that may hold a secret, each with the value to print in its place."""
        return {}


def require(condition: object, message: str) -> None:
    if not condition:
        raise SettingsError(message)


def is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # The module's parent package is missing.
        return False


def require_extra(extra: str, module: str, what: str) -> None:
    require(is_installed(module), f"{what} needs the extra `{extra}`: pip install '.[{extra}]'")
