"""Decides what the overview says needs doing."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeline.broker.health.silences import Silence
from pipeline.common.text import plural
from procs.runtime.node_status import NodeStatus
from procs.servers.api.console.rendering import url
from procs.servers.api.console.shared import Part

_DEPENDENCIES = {"redis": "Redis", "store": "The store", "source": "The source's queue"}


class Concern(NamedTuple):
    sentence: str
    link_text: str
    link: str
    is_urgent: bool = False


def concerns(
    service: Part[NodeStatus],
    *,
    store_problem: str,
    disabled_by_logmq: int | None,
    open_alerts: int,
    silences: Sequence[Silence],
) -> Iterator[Concern]:
    """Yields the most pressing first. `disabled_by_logmq` is None until it has been counted."""
    status = service.value
    if status is None:
        yield Concern(f"logmq's state is unknown. {service.problem}", "Try again", "/", True)
        return
    yield from _of_the_service(status, store_problem)
    if any(silence.tenant_id is None for silence in silences):
        sentence = "Everyone is silenced, so no failure raises an alert."
        yield Concern(sentence, "See until when", "/silences")
    # What a person or a tenant has disabled needs nothing done.
    disabled = status.disabled or 0
    if disabled_by_logmq is not None:
        disabled = min(disabled, disabled_by_logmq)
    if disabled:
        sentence = f"{plural(disabled, 'destination is', 'destinations are')} disabled."
        yield Concern(sentence, "See which", url("/destinations", state="disabled"))
    if open_alerts:
        sentence = f"{plural(open_alerts, 'destination has', 'destinations have')} an open alert."
        yield Concern(sentence, "See who is failing", "/destinations")
    if status.dead:
        sentence = f"{plural(status.dead, 'dead letter waits', 'dead letters wait')} for a person."
        yield Concern(sentence, "See why", "/dead-letters")
    if status.warnings:
        yield Concern(f"logmq has {plural(len(status.warnings), 'warning')}.", "Read", "#service")


def _of_the_service(status: NodeStatus, store_problem: str) -> Iterator[Concern]:
    if facts := status.widespread:
        sentence = (
            f"Widespread failure: {facts['failing']} of the last {facts['tenants']} tenants are "
            "failing. Check your own network; meanwhile logmq disables nothing."
        )
        link = url("/attempts", status="failed", since=facts["since"])
        yield Concern(sentence, "See the failures", link, True)
    for name in status.outages:
        what = _DEPENDENCIES.get(name)
        sentence = f"{what} is unavailable." if what else f"logmq has an outage of its {name}."
        yield Concern(sentence, "See why", "#service", True)
    if store_problem and "store" not in status.outages:
        yield Concern("The console cannot read the store.", "See why", "#charts", True)
    failing = [sink.name for sink in status.sinks if sink.state in ("failing", "circuit open")]
    for name in failing:
        sentence = f"The sink {name} is failing, so its events are not getting through."
        yield Concern(sentence, "See why", "#service", True)
    if not (status.outages or failing or status.bottleneck.startswith("none")):
        yield Concern(f"logmq is held back: {status.bottleneck}.", "See logmq", "#service")
