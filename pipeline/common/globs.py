"""The globs by which sinks and alert rules pick topics, tenants and destinations."""

import fnmatch
import re
from collections.abc import Callable, Sequence

_NOT_A_GLOB = re.compile(r"^[!^]|\$$|[,|]|^\.\*$")  # negation, a regular expression, or a list


def matcher(globs: Sequence[str]) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match


def misunderstood(globs: Sequence[str]) -> list[str]:
    """Those that seem to be written in some other syntax."""
    return list(filter(_NOT_A_GLOB.search, globs))
