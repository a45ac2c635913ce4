"""The section [alerts], with its [[alerts.rules]]."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import asdict, replace

from pipeline.common.globs import suspicious_globs
from pipeline.common.section import Count, CountOrOff, Seconds, Section

Thresholds = tuple[Annotated[int, Meta(ge=1, le=100)], ...]
Scope = Literal["event", "destination"]
Percent = Annotated[float, Meta(ge=0, le=100)]
# A window cannot exceed 30 days, since an idle destination is forgotten after that long.
Window = Annotated[float, Meta(ge=1, le=30 * 86400)]


class Override(Section, frozen=True, omit_defaults=True):
    """One of [[alerts.rules]]. A key that is None keeps its value from [alerts]."""

    tenants: tuple[str, ...] = ("*",)
    destinations: tuple[str, ...] = ("*",)
    consecutive_failures: CountOrOff | None = None
    thresholds: Thresholds | None = None
    auto_disable: bool | None = None
    retry_limit: CountOrOff | None = None
    exhausted_window: Seconds | None = None
    exhausted_scope: Scope | None = None
    failing_for: Seconds | None = None
    failure_rate: Percent | None = None
    rate_window: Window | None = None
    rate_min_attempts: Count | None = None
    disable_after: Seconds | None = None
    recover_after: Seconds | None = None

    def changes(self) -> dict[str, Any]:
        """Returns the keys of [alerts] that this rule overrides, with their new values."""
        keys = AlertSettings.__struct_fields__
        return {
            key: value for key, value in asdict(self).items() if key in keys and value is not None
        }


class AlertSettings(Section, frozen=True):
    consecutive_failures: CountOrOff = 100
    thresholds: Thresholds = (50, 70, 90, 100)
    auto_disable: bool = False
    retry_limit: CountOrOff = 10
    exhausted_window: Seconds = 3600
    exhausted_scope: Scope = "event"
    failing_for: Seconds = 0
    failure_rate: Percent = 0
    rate_window: Window = 3600
    rate_min_attempts: Count = 20
    disable_after: Seconds = 0
    recover_after: Seconds = 0
    widespread_percent: Percent = 75
    # logmq looks at no more than 40 tenants, and one tenant's failure is never widespread.
    widespread_tenants: Annotated[int, Meta(ge=2, le=40)] = 8
    widespread_max: Window = 21600
    rules: tuple[Override, ...] = ()

    def variants(self) -> list["AlertSettings"]:
        """Returns these settings, followed by a copy for each rule with its overrides applied."""
        return [self, *(replace(self, **rule.changes()) for rule in self.rules)]

    def digest(self) -> str:
        """Returns a short text that is equal on nodes with the same rules."""
        return blake2b(msgspec.json.encode(self), digest_size=8).hexdigest()

    def warnings(self) -> Iterator[str]:
        """Yields warnings about rules that are valid, but cannot do what was meant."""
        for rate in sorted({a.failure_rate for a in self.variants() if 0 < a.failure_rate < 1}):
            yield f"alerts: failure_rate is in percent: {rate:g} is 1 attempt in {100 / rate:.0f}"
        if 0 < self.widespread_percent <= 1:
            yield "alerts: widespread_percent is in percent, so 75 means three quarters"
        # The earlier rules are indexed by glob: one dict for tenants, and one for destinations.
        earlier: list[defaultdict[str, list[Override]]] = [defaultdict(list), defaultdict(list)]
        for index, rule in enumerate(self.rules):
            name = f"alerts.rules[{index}]"
            for glob in suspicious_globs([*rule.tenants, *rule.destinations]):
                yield f"{name}: {glob!r} is a glob, in which only * ? and [] are special"
            if not (rule.tenants and rule.destinations):
                yield f"{name} matches nothing: its tenants or destinations is an empty list"
            elif any(_covers(other, rule) for other in _may_cover(rule, earlier)):
                yield f"{name} is never used, since the first rule that matches wins; move it up"
            for rules_by_glob, globs in zip(
                earlier, (rule.tenants, rule.destinations), strict=True
            ):
                for glob in globs:
                    rules_by_glob[glob].append(rule)


def _may_cover(rule: Override, earlier: Sequence[Mapping[str, list[Override]]]) -> list[Override]:
    """Returns a short list of earlier rules that includes any rule that covers this one.

    A covering rule must list either "*" or this rule's first glob. Comparing with every earlier
    rule would take minutes when there are thousands.
    """
    firsts = zip(earlier, (rule.tenants[0], rule.destinations[0]), strict=True)
    choices = [(rules_by_glob["*"], rules_by_glob[glob]) for rules_by_glob, glob in firsts]
    for_all, for_first = min(choices, key=lambda lists: sum(map(len, lists)))
    return for_all + for_first


def _covers(rule: Override, other: Override) -> bool:
    """Returns whether `rule` plainly matches everything that `other` does."""
    pairs = (rule.tenants, other.tenants), (rule.destinations, other.destinations)
    return all(
        "*" in globs_of_rule or {*globs_of_other} <= {*globs_of_rule}
        for globs_of_rule, globs_of_other in pairs
    )
