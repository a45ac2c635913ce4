"""The settings of a sink that say which events it gets, and in what order."""

from collections.abc import Iterator, Sequence

from pipeline.alerts.verdict import WIDESPREAD_TOPICS
from pipeline.common.globs import matcher, suspicious_globs
from pipeline.common.section import Name, Section, require
from pipeline.events.envelope import FIELDS, TOPICS

_MAX_NAME_BYTES = 64


class Route(Section, frozen=True):
    name: Name
    topics: tuple[str, ...] = ("*",)
    tenants: tuple[str, ...] = ("*",)
    destinations: tuple[str, ...] = ("*",)
    fallback: bool = False
    redact: tuple[str, ...] = ()
    ordered: bool = False

    @property
    def keeps_incidents(self) -> bool:
        """Returns whether an alert opens an incident at this sink, which `recovered` resolves."""
        return False

    @property
    def is_for_people(self) -> bool:
        """Returns whether the sink is chat, mail or a pager."""
        return False

    def takes(self, topic: str) -> bool:
        if topic in WIDESPREAD_TOPICS:
            # This alert stands in for those of all the destinations, so people must not miss it.
            return takes_everyone(self) and (self.is_for_people or self.lists(topic))
        return self.lists(topic)

    def lists(self, topic: str) -> bool:
        """Returns whether `topics` matches the topic."""
        return bool(matcher(self.topics)(topic))

    def validate(self, where: str) -> None:
        require(
            len(self.name.encode()) <= _MAX_NAME_BYTES,
            f"{where}.name: is longer than {_MAX_NAME_BYTES} bytes",
        )
        for glob in self.topics:
            require(
                any(map(matcher([glob]), TOPICS)),
                f"{where}.topics: {glob!r} matches none of {', '.join(TOPICS)}",
            )
        for path in self.redact:
            steps = path.split(".")
            require(
                all(steps) and steps[0] in FIELDS,
                f"{where}.redact: {path!r} is not a path in the envelope, such as data.event.data",
            )


def unlikely_routes(routes: Sequence[Route]) -> Iterator[str]:
    """Yields warnings about filters that are valid, but probably do not do what was meant."""
    catch_alls = [r for r in routes if not r.fallback and takes_everyone(r)]
    taken = [topic for topic in TOPICS if any(r.takes(topic) for r in catch_alls)]
    for route in routes:
        for key in ("topics", "tenants", "destinations"):
            if not (globs := getattr(route, key)):
                yield f"sink {route.name} gets nothing: its {key} is an empty list"
            for glob in suspicious_globs(globs):
                yield (
                    f"sink {route.name}: in {key}, {glob!r} is a glob, in which only * ? and [] "
                    "are special; to exclude some events, route them to another sink and make "
                    "this sink a fallback"
                )
        wanted = set(filter(route.takes, TOPICS))
        if route.is_for_people:  # Such a sink gets these even as a fallback.
            wanted -= set(WIDESPREAD_TOPICS)
        if route.fallback and wanted and wanted <= set(taken):
            yield (
                f"sink {route.name} gets nothing: it is a fallback, and other sinks take every "
                "event that it matches"
            )
    if routes and all(route.fallback for route in routes):
        yield "every sink is a fallback, so each gets every event that it matches"


def unheard_widespread(routes: Sequence[Route]) -> Iterator[str]:
    """Yields a warning if a widespread failure would stop the alerts, and no sink would be told."""
    others = [topic for topic in TOPICS if topic.startswith("alert.destination.")]
    has_alerts = any(route.takes(topic) for route in routes for topic in others)
    if has_alerts and not any(route.takes(WIDESPREAD_TOPICS[0]) for route in routes):
        yield (
            "no sink gets alert.widespread.*, the only alerts during a widespread failure; add "
            "that to the topics of a sink that has no tenants or destinations filter"
        )


def takes_everyone(route: Route) -> bool:
    """Returns whether the route matches every tenant and every destination."""
    return "*" in route.tenants and "*" in route.destinations
