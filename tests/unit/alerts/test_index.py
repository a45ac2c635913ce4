from fnmatch import fnmatchcase

from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.alerts import index
from pipeline.alerts.index import RuleIndex
from pipeline.alerts.settings import Override

GLOB = st.lists(st.sampled_from([*"ab*?[]!", "[ab]", "[!a]", "[]]", "[*]"]), max_size=3).map(
    "".join
)
GLOBS = st.lists(GLOB | st.just("*"), max_size=3).map(tuple)
ID = st.text("ab*[]", max_size=3)


@settings(max_examples=300)
@given(
    st.lists(st.builds(Override, GLOBS, GLOBS), max_size=12),
    st.lists(st.tuples(ID, ID), min_size=9),
)
def test_it_finds_what_trying_each_rule_finds(rules, destinations):
    found = RuleIndex(rules)
    for tenant, destination in destinations:
        matching = (
            position
            for position, rule in enumerate(rules)
            if any(fnmatchcase(tenant, glob) for glob in rule.tenants)
            and any(fnmatchcase(destination, glob) for glob in rule.destinations)
        )
        assert found.first(tenant, destination) == next(matching, None)


def test_of_a_thousand_rules_only_a_few_are_tried(monkeypatch):
    shapes = ["t_{}", "big_{}_*", "*_{}", "t_*_{}_*"]
    rules = [Override((shapes[n % 4].format(n),)) for n in range(1000, 2000)]
    rules += [Override(("t_*",), (f"d_{n}",)) for n in range(1000)]
    tried = []
    monkeypatch.setattr(index, "fnmatchcase", lambda *a: tried.append(a) or fnmatchcase(*a))
    found = RuleIndex(rules)
    assert [found.first(t, "d_7") for t in ("t_x_1999_y", "t_5", "other")] == [999, 1007, None]
    assert len(tried) < 10
