"""Finds the first rule that matches a destination, without trying each of thousands.

Whatever a glob matches contains each run of plain text in that glob. So a rule is filed under one
such run for each of its globs, and only the rules under the runs that an id contains are tried.
"""

import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

from pipeline.alerts.settings import Override

_TENANT = 0
_DESTINATION = 1
_EDGE = "\0"  # It stands for an id's start and end, which makes a run there rarer.


class RuleIndex:
    def __init__(self, rules: Sequence[Override]) -> None:
        self._globs = [(rule.tenants, rule.destinations) for rule in rules]
        self._places: tuple[dict[str, list[int]], ...] = ({}, {})  # by field, then by run
        uses = Counter(run for both in self._globs for own in both for g in own for run in _runs(g))
        uses[""] = 1 + uses.total()  # Every id contains that one.
        for place, both in enumerate(self._globs):
            rarest = [[min(_runs(glob), key=uses.__getitem__) for glob in own] for own in both]
            field = min(_TENANT, _DESTINATION, key=lambda f: sum(uses[run] for run in rarest[f]))
            for run in rarest[field]:
                self._places[field].setdefault(run, []).append(place)
        self._lengths = [{len(run) for run in places} for places in self._places]

    def first(self, tenant_id: str, destination_id: str) -> int | None:
        ids = (tenant_id, destination_id)
        candidates = set[int]()
        for id_, places, lengths in zip(ids, self._places, self._lengths, strict=True):
            text = f"{_EDGE}{id_}{_EDGE}"
            runs = [text[at : at + n] for n in lengths for at in range(len(text) - n + 1)]
            for run in places.keys() & runs:
                candidates.update(places[run])
        for place in sorted(candidates):
            if all(map(_matches, ids, self._globs[place])):
                return place
        return None


def _matches(id_: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(id_, glob) for glob in globs)


def _runs(glob: str) -> list[str]:
    """What lies between its first [ and its last ] is left out, since it may be a set."""
    plain = re.sub(r"\[.*\]", "*", glob, flags=re.DOTALL)
    return [run for run in re.split(r"[*?]", f"{_EDGE}{plain}{_EDGE}") if run.strip(_EDGE)] or [""]
