"""Finds the first rule that matches a destination, without trying each of thousands of rules.

An id can match a glob only if it contains each of the glob's literals, the runs of plain text
between its wildcards. So each rule is indexed under the rarest literal of each of its globs, and a
lookup tries only the rules under the literals that the id contains. For example, a rule for the
tenants `*_eu_*` is indexed under `_eu_`, and is never tried for the tenant `shop_us_1`.
"""

import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

from pipeline.alerts.settings import Override

_TENANT = 0
_DESTINATION = 1
# This marks the start and the end of an id. So the literal of `eu*` is not found in `shop_eu`.
_EDGE = "\0"


class RuleIndex:
    def __init__(self, rules: Sequence[Override]) -> None:
        self._globs = [(rule.tenants, rule.destinations) for rule in rules]
        # Tenants and destinations each have a table from a literal to the indexes of its rules.
        self._tables: tuple[dict[str, list[int]], ...] = ({}, {})
        all_globs = (glob for fields in self._globs for globs in fields for glob in globs)
        uses = Counter(literal for glob in all_globs for literal in _literals(glob))
        uses[""] = 1 + uses.total()  # Every id contains the empty literal, so it is a last resort.
        for index, fields in enumerate(self._globs):
            rarest = [
                [min(_literals(glob), key=uses.__getitem__) for glob in globs] for globs in fields
            ]
            # A rule must match both ids, so it is indexed only by the field with rarer literals.
            field = min(_TENANT, _DESTINATION, key=lambda f: sum(uses[text] for text in rarest[f]))
            for literal in rarest[field]:
                self._tables[field].setdefault(literal, []).append(index)
        self._lengths = [{len(literal) for literal in table} for table in self._tables]

    def first(self, tenant_id: str, destination_id: str) -> int | None:
        """Returns the index of the first rule that matches, or None."""
        ids = (tenant_id, destination_id)
        candidates = set[int]()
        for id_, table, lengths in zip(ids, self._tables, self._lengths, strict=True):
            text = f"{_EDGE}{id_}{_EDGE}"
            substrings = [text[at : at + n] for n in lengths for at in range(len(text) - n + 1)]
            for literal in table.keys() & substrings:
                candidates.update(table[literal])
        for index in sorted(candidates):
            if all(map(_matches, ids, self._globs[index])):
                return index
        return None


def _matches(id_: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(id_, glob) for glob in globs)


def _literals(glob: str) -> list[str]:
    """Returns the runs of plain text in a glob, or [""] if it has none.

    Everything from the first [ to the last ] is treated as a wildcard, since it may be a set.
    """
    plain = re.sub(r"\[.*\]", "*", glob, flags=re.DOTALL)
    pieces = re.split(r"[*?]", f"{_EDGE}{plain}{_EDGE}")
    return [piece for piece in pieces if piece.strip(_EDGE)] or [""]
