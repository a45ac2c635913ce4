import pytest

from pipeline.events.routes import Route, unheard_widespread, unlikely_routes

ALERTS = ("alert.*",)


@pytest.mark.parametrize(
    ("routes", "words"),
    [
        ([Route("a", tenants=("!maint",))], "in tenants, '!maint' is a glob"),
        ([Route("a", destinations=("d1,d2",))], "in destinations, 'd1,d2' is a glob"),
        ([Route("a", tenants=("^eu-",))], "is a glob"),
        ([Route("a", topics=())], "a gets nothing: its topics is an empty list"),
        ([Route("a"), Route("b", fallback=True)], "b gets nothing"),
        ([Route("a", topics=ALERTS), Route("b", topics=ALERTS, fallback=True)], "b gets nothing"),
        ([Route("a", fallback=True)], "every sink is a fallback"),
    ],
)
def test_a_route_that_is_probably_a_mistake_causes_a_warning(routes, words):
    (warning,) = unlikely_routes(routes)
    assert words in warning


@pytest.mark.parametrize("other", [{"topics": ALERTS}, {"tenants": ("eu-*", "[!x]?")}])
def test_a_fallback_that_can_get_some_events_causes_no_warning(other):
    assert not list(unlikely_routes([Route("a", **other), Route("b", fallback=True)]))


@pytest.mark.parametrize(
    ("keys", "is_warned"),
    [
        ({"topics": ("alert.destination.*",)}, True),
        ({"tenants": ("big_*",)}, True),
        ({"topics": ("alert.*",)}, False),
        ({"topics": ("attempt.*",)}, False),
    ],
)
def test_it_warns_if_alerts_have_a_sink_and_a_widespread_failure_has_none(keys, is_warned):
    assert bool(list(unheard_widespread([Route("a", **keys)]))) == is_warned
