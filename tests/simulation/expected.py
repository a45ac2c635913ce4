"""Works out the events that a run must have sent, with tests/support/model.py."""

from collections import defaultdict
from math import inf
from typing import NamedTuple

from pipeline.alerts.verdict import KINDS
from pipeline.entry.times import message_ms
from tests.simulation.redis_host import EPOCH
from tests.simulation.services import UNSAVABLE
from tests.support.model import SerialModel

_KINDS_BY_WORD = {kind.topic.rpartition(".")[2]: kind for kind in KINDS}


class Expected(NamedTuple):
    attempt: object
    topic: str
    alert: tuple | None


def expected_events(scenario, history, attempts_by_message):
    """Yields each event that one serial loop would raise, in order, after its id."""
    disabled_at = defaultdict(list)
    for effect in history:
        if effect.what == "disable":
            disabled_at[effect.subject.split("\t")[1]].append(int(effect.value) - EPOCH * 1000)
    model = SerialModel(**scenario.alerts, epoch=EPOCH * 1000)
    for message_id, attempt in _in_order(scenario, history, attempts_by_message):
        time = min(attempt.time_ms, message_ms(message_id) - EPOCH * 1000)
        # The model cannot know when an entry was judged, which decides if a disabling is undone.
        times = disabled_at[attempt.destination]
        now = [*times, inf][0]
        alerts = model.judge(
            attempt.destination, time, attempt.failed, now=now, tenant=attempt.tenant
        )
        if any(word == "disabled" for word, _ in alerts):
            del times[:1]
        if attempt.failed and attempt.is_last_retry:
            alerts.append(("exhausted_retries", None))
        topic = f"attempt.{'failed' if attempt.failed else 'success'}"
        yield f"{attempt.key}_1", Expected(attempt, topic, None)
        for alert in alerts:
            kind = _KINDS_BY_WORD[alert[0]]
            yield f"{attempt.key}_{kind.bit}", Expected(attempt, kind.topic, alert)


def _in_order(scenario, history, attempts_by_message):
    """Returns each attempt's first message, in the stream's order.

    Several shards keep that order only for each destination, and the rest of the order decides
    which entry tips a widespread failure. The model then follows the order in which they judged.
    """
    firsts = {}
    for message_id, attempt in attempts_by_message.items():
        if attempt.data != UNSAVABLE:
            firsts.setdefault(attempt.key, (message_id, attempt))
    if scenario.max_shards == 1 or scenario.tenant_count == 1:
        return firsts.values()
    calls = {}
    for number, effect in enumerate(history):
        for key in effect.subject.split() if effect.what == "judge" else ():
            calls.setdefault(key, number)
    latest_call = {}
    for key, (_, attempt) in firsts.items():
        call = calls.setdefault(key, inf)
        assert call >= latest_call.get(attempt.destination, 0), (
            f"{attempt.id} was judged at the wrong time"
        )
        latest_call[attempt.destination] = call
    return [firsts[key] for key in sorted(firsts, key=calls.get)]
