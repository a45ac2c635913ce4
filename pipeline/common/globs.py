"""The globs by which sinks and alert rules pick topics, tenants and destinations."""

import fnmatch
import re
from collections.abc import Callable, Sequence

# This finds signs of other syntaxes: a negation, a regular expression, or a list.
_NOT_A_GLOB = re.compile(r"^[!^]|\$$|[,|]|^\.\*$")


def matcher(globs: Sequence[str]) -> Callable[[str], object]:
    """Returns a function that tests text against all the globs. With no globs, nothing matches."""
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match


def suspicious_globs(globs: Sequence[str]) -> list[str]:
    """Returns the globs that seem to be written in another syntax, such as "!a" or "a,b"."""
    return list(filter(_NOT_A_GLOB.search, globs))
