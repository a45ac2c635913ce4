"""Lays a page of entries out as page.lua reads it."""

from pipeline.alerts.rules import Rulebook, Rules, Widespread
from pipeline.broker.script import Fields
from pipeline.entry.parsing import Entry, destination_key

# Redis serves nobody else while a script runs, and Lua's unpack fails near 8,000 values.
MAX_ENTRIES = 1000


class Page(Fields, kw_only=True):
    rules: list[Rules]
    has_rates: bool
    widespread: Widespread | None = None
    # The remaining fields are columns, with one item for each entry.
    keys: list[str]
    destinations: list[str]
    times: list[str]
    # An item is False for a success. For a failure it is its exhausted scope, which may be empty.
    failures: list[str | bool]
    # These point into `rules`, and are left out if that has only one item.
    rule_indexes: list[int] = []


def page_of(rulebook: Rulebook, entries: list[Entry], keys: list[str]) -> Page:
    rules = rulebook.rules
    rule_indexes = []
    if len(rules) > 1:  # There may be thousands, so only those in use are sent.
        in_use: dict[int, int] = {}
        indexes = [rulebook.index_for(e.tenant_id, e.destination_id) for e in entries]
        rule_indexes = [in_use.setdefault(index, len(in_use)) for index in indexes]
        rules = [rules[index] for index in in_use]
    return Page(
        rules=rules,
        has_rates=any(each.rate for each in rules),
        widespread=rulebook.widespread,
        keys=keys,
        destinations=[destination_key(e.tenant_id, e.destination_id) for e in entries],
        times=[str(e.order_ns).zfill(19) for e in entries],
        failures=[e.failed and rulebook.exhausted_scope(e) for e in entries],
        rule_indexes=rule_indexes,
    )
