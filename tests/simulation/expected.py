"""Works out the events that a run must have sent, with tests/support/model.py."""

import json
from collections import defaultdict, deque
from math import inf
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import ANY

from pipeline.alerts.verdict import KINDS
from pipeline.entry.partition import partition_of
from pipeline.entry.times import message_ms
from pipeline.events.envelope import topic_of_id
from tests.simulation.redis_host import EPOCH
from tests.simulation.services import UNSAVABLE
from tests.support.model import SerialModel
from tests.support.model_widespread import Span, WidespreadModel

_KINDS_BY_WORD = {kind.topic.rpartition(".")[2]: kind for kind in KINDS}


class Expected(NamedTuple):
    attempt: object
    topic: str
    alert: tuple | None


# With partitions, any entry may stand in the events of a widespread failure.
NO_ATTEMPT = SimpleNamespace(id="the service", destination=None)


def expected_events(scenario, history, attempts_by_message):
    """Yields each event that one serial loop would raise, in order, after its id."""
    disabled_at = defaultdict(list)
    for effect in history:
        if effect.what == "disable":
            disabled_at[effect.subject.split("\t")[1]].append(int(effect.value) - EPOCH * 1000)
    model = SerialModel(**scenario.alerts, epoch=EPOCH * 1000)
    follows = scenario.partition_count > 1 and not scenario.changes_partitions
    adoptions = deque((n, e) for n, e in enumerate(history) if e.what == "adopt")
    if follows:
        model.widespread = FollowedSpans(scenario, model)
    for call, message, attempt in _in_order(scenario, history, attempts_by_message):
        time = min(attempt.time_ms, message_ms(message.split()[1]) - EPOCH * 1000)
        while follows and adoptions and adoptions[0][0] < call:
            model.widespread.adopt(adoptions.popleft()[1])
        if follows:
            model.widespread.choose(attempt)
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
    if follows:
        for id_ in announced_ids(history):
            yield id_, Expected(NO_ATTEMPT, topic_of_id(id_), ANY)


def announced_ids(history):
    return [e.subject for e in history if e.what == "alert" and e.value == b"\t\t"]


class FollowedSpans(WidespreadModel):
    """With partitions the spans rest on a sample, so the model takes those that each adopted."""

    def __init__(self, scenario, model):
        super().__init__(model.alerts, None)
        self._model = model
        self._by_stream = defaultdict(list)
        self._adopted_since = defaultdict(lambda: -inf)
        count = scenario.partition_count
        self._streams = {
            a.destination: f"logmq.{partition_of(a.tenant, a.destination, count)}"
            for a in scenario.attempts.values()
        }

    def adopt(self, effect):
        stream = effect.subject
        own = [name for name, each in self._streams.items() if each == stream]
        self._by_stream[stream] = []
        for stored in json.loads(effect.value)["spans"]:
            since = stored["since"] - EPOCH * 1000
            until = stored.get("ended_at", inf) - EPOCH * 1000
            self._by_stream[stream].append(Span(since, (), until))
            if since > self._adopted_since[stream]:
                self._adopted_since[stream] = since
                self._model.enable_since(since, until, own)

    def choose(self, attempt):
        self.spans = self._by_stream[self._streams[attempt.destination]]

    def judge(self, tenant, time, failed, silenced):
        return []


def _in_order(scenario, history, attempts_by_message):
    """Returns the attempts in the stream's order, each after its judging and its first message.

    Several shards keep that order only for each destination, and the rest of the order decides
    which entry tips a widespread failure. The model then follows the order in which they judged.
    """
    firsts = {}
    for message_id, attempt in attempts_by_message.items():
        if attempt.data != UNSAVABLE:
            firsts.setdefault(attempt.key, (message_id, attempt))
    is_serial = scenario.max_shards == 1 and not scenario.has_partitions
    if is_serial or scenario.tenant_count == 1:
        return [(inf, *first) for first in firsts.values()]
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
    return [(calls[key], *firsts[key]) for key in sorted(firsts, key=calls.get)]
