"""What must be true at the end of a run, whatever the faults were.

The alerts are compared with tests/support/model.py, which takes the entries one at a time in the
stream's order. The window's bounds are checked as the run goes, in node.py.
"""

import json
import re
from collections import Counter, defaultdict
from fnmatch import fnmatchcase
from math import inf

from pipeline.alerts.verdict import WIDESPREAD_TOPICS
from pipeline.events.envelope import topic_of_id
from tests.simulation.expected import announced_ids, expected_events
from tests.simulation.services import UNSAVABLE
from tests.support.model import alert_of

_HARMLESS_FAULTS = {"reload", "restart_node", "bad_store", "clock_jump"}


class Checks:
    def __init__(self, world):
        self._world = world
        self._scenario = world.scenario
        self._history = world.redis.history
        added = [effect for effect in self._history if effect.what in ("add", "arrive")]
        self._attempts_by_message = {
            effect.subject: attempt
            for effect in added
            if (attempt := self._attempt_in(effect.value))
        }
        self._expected = dict(
            expected_events(self._scenario, self._history, self._attempts_by_message)
        )
        # The sinks may have alerts whose verdicts a failover lost. If their entries then come again
        # in another order, they raise other alerts, and only the attempts' own events are promised.
        # So do they if their partition has adopted a widespread failure meanwhile.
        may_differ = world.queue.has_reordered or (
            self._scenario.has_partitions and self._scenario.tenant_count > 1
        )
        self._checks_alerts = not (world.redis.has_lost_writes and may_differ)
        if not self._checks_alerts:
            self._expected = {id_: e for id_, e in self._expected.items() if not e.alert}
        self._finished_at = self._find_finish_times()
        self._rejected = {
            attempt.id for attempt in map(self._attempt_in, world.queue.rejected) if attempt
        }
        self._dead = _given_up(world.dead_letters)
        self._purged = _given_up(world.purged)

    def run(self):
        self._check_saved()
        self._check_dead_letters()
        for settings in self._scenario.sinks:
            sink = self._world.sinks[settings["name"]]
            wanted = {
                id_: event
                for id_, event in self._expected.items()
                if any(fnmatchcase(event.topic, glob) for glob in settings["topics"])
                or ("format" in settings and event.topic in WIDESPREAD_TOPICS)
            }
            self._check_none_lost(sink, settings, wanted)
            if not self._checks_alerts:
                continue
            self._check_none_invented(sink, wanted)
            self._check_repeats(sink)
            self._check_history(sink, settings, wanted)
            if self._is_order_promised(sink, settings):
                self._check_order(sink, wanted)
        self._check_nothing_left()
        if self._scenario.has_partitions:
            self._check_shared_state()

    def _drops(self, sink):
        counters = self._world.counters
        return sum(n for key, n in counters.items() if key[:2] == ("sink_dropped", sink.name))

    def _may_repeat(self):
        return self._scenario.fault_kinds - _HARMLESS_FAULTS or self._world.unclean_stops

    def _is_order_promised(self, sink, settings):
        # An alert that was dropped once may be sent when its entry is repeated, and so come late.
        if self._drops(sink) and self._may_repeat():
            return False
        has_one_queue = settings["buffer"] == "memory" or len(self._world.nodes) == 1
        return settings["ordered"] and has_one_queue

    def _attempt_in(self, body):
        found = re.search(rb'^\{"event".*"attempt": ?\{"id": ?"(\w+)"', body)
        return found and self._scenario.attempts[found[1].decode()]

    def _find_finish_times(self):
        """Returns when each entry's messages were first all acked, and none of them returned."""
        unacked = Counter()
        returned_ids = set()
        times = {}
        for effect in self._history:
            attempt = self._attempts_by_message.get(effect.subject)
            if effect.what == "leave" and (attempt := self._attempt_in(effect.value)):
                unacked[attempt.id] += 1
            elif effect.what == "receipt" and effect.value in (b"redo", b"reject"):
                returned_ids.add(effect.subject)
            elif attempt and effect.what in ("add", "ack"):
                unacked[attempt.id] += 1 if effect.what == "add" else -1
                if not unacked[attempt.id] and effect.subject not in returned_ids:
                    times.setdefault(attempt.id, effect.at)
        return times

    def _check_saved(self):
        world = self._world
        savable = [a for a in self._scenario.attempts.values() if a.data != UNSAVABLE]
        missing = {attempt.id for attempt in savable} ^ world.store.rows.keys()
        assert not missing, f"these entries were not saved: {sorted(missing)}"
        for attempt in savable:
            assert json.loads(world.store.rows[attempt.id].event)["data"] == attempt.data
            saved_at = world.store.saved_at[attempt.id]
            assert saved_at <= self._finished_at.get(attempt.id, inf), (
                f"{attempt.id} was acked unsaved"
            )
        for number, acked_at in world.queue.acked_at.items():
            attempt = self._attempt_in(world.queue.bodies[number])
            if attempt in savable and world.queue.max_hold_seconds == inf:
                assert world.store.saved_at[attempt.id] <= acked_at, (
                    f"the source acked {attempt.id} unsaved"
                )

    def _check_dead_letters(self):
        """Only a bad entry, or one whose sends really failed often enough, is a dead letter."""
        letters = self._world.dead_letters
        for letter in letters:
            attempt_id = letter.ids().get("attempt_id")
            is_bad = not attempt_id or UNSAVABLE.encode() in letter.body
            assert is_bad or letter.sinks_given_up, f"{attempt_id} is dead: {letter.reason}"
            for sink in letter.sinks_given_up:
                sends = self._world.sinks[sink].failed_sends[attempt_id]
                limit = self._scenario.broker["max_deliveries"]
                assert sends >= limit, f"{attempt_id} is dead after {sends} failed sends to {sink}"
        kept = {
            _compact(body) for body in (*self._world.queue.rejected, *(x.body for x in letters))
        }
        for _, bodies in self._scenario.bursts:
            for body in bodies:
                is_bad = UNSAVABLE.encode() in body or not body.startswith(b"{")
                assert not is_bad or _compact(body) in kept, f"this bad entry is lost: {body}"

    def _check_none_invented(self, sink, wanted):
        for received in sink.taken:
            event = json.loads(received.body)
            name = f"{event['topic']} for {event['data']['attempt']['id']}"
            assert received.event_id in wanted, f"{sink.name} got an invented {name}"
            alert = wanted[received.event_id].alert
            assert not alert or alert_of(event) == alert, f"{sink.name} got a wrong {name}"

    def _is_among(self, given_up, sink, event_id, attempt):
        """Returns whether the event was in these dead letters, or in the source's broker's."""
        is_dead = not given_up.isdisjoint({(sink.name, event_id), (sink.name, attempt.id)})
        return is_dead or attempt.id in self._rejected

    def _check_none_lost(self, sink, settings, wanted):
        world = self._world
        is_buffered = settings["buffer"] == "disk"
        lost = []
        for id_, event in wanted.items():
            name = f"{event.topic} for {event.attempt.id}"
            if id_ not in sink.accepted_at:
                if not self._is_among(self._purged, sink, id_, event.attempt):
                    lost.append(name)
            elif self._is_among(self._dead, sink, id_, event.attempt):
                continue
            elif not (is_buffered or settings["when_full"] == "drop"):
                acked_at = self._finished_at.get(event.attempt.id, inf)
                assert sink.accepted_at[id_] <= acked_at, (
                    f"{name} was acked before {sink.name} had it"
                )
        if is_buffered and not settings["buffer_reliable"] and world.has_killed_delivery:
            return
        drops = self._drops(sink)
        assert not drops or settings["when_full"] == "drop", f"{sink.name} dropped events"
        assert len(lost) <= drops, f"{sink.name} never got {lost}"

    def _check_repeats(self, sink):
        bodies = defaultdict(list)
        for received in sink.taken:
            # A failover that loses an entry's message or verdict gives it new times.
            times = (
                rb'"time":"[^"]*"|"disabled_at":"[^"]*"'
                if self._world.redis.has_lost_writes
                else b"$"
            )
            bodies[received.event_id].append(re.sub(times, b"", received.body))
        may_repeat = self._may_repeat()
        for copies in bodies.values():
            assert len(set(copies)) == 1, f"{sink.name} got two forms of one event: {set(copies)}"
            assert len(copies) == 1 or may_repeat, f"{sink.name} got this twice: {copies[0]}"

    def _check_history(self, sink, settings, wanted):
        """The history names the sinks that accepted an alert, and no others."""
        told = self._world.redis.client.hgetall("{logmq}:logmq:told")
        is_exact = settings["buffer"] == "memory" and settings["when_full"] != "drop"
        for id_, event in wanted.items():
            is_named = sink.name in json.loads(told.get(id_.encode(), "[]"))
            name = f"{event.topic} for {event.attempt.id}"
            assert id_ in sink.accepted_at or not is_named, f"{sink.name} was never told {name}"
            if (
                event.alert
                and is_exact
                and not self._is_among(self._dead, sink, id_, event.attempt)
            ):
                assert is_named, f"the history does not say that {sink.name} was told {name}"

    def _check_order(self, sink, wanted):
        ranks = {id_: rank for rank, id_ in enumerate(wanted)}
        latest = {}
        for id_ in dict.fromkeys(received.event_id for received in sink.taken):
            event = wanted[id_]
            if event.alert and not self._is_among(self._dead, sink, id_, event.attempt):
                destination = event.topic in WIDESPREAD_TOPICS or event.attempt.destination
                name = f"{event.topic} for {event.attempt.id}"
                assert ranks[id_] > latest.get(destination, -1), (
                    f"{sink.name} got {name} out of order"
                )
                latest[destination] = ranks[id_]

    def _check_nothing_left(self):
        client = self._world.redis.client
        keys = sorted(key.decode() for key in client.scan_iter(count=10**6))
        left = [
            key
            for key in keys
            if re.search(
                ":(due|ready|taken|unjudged|transfers):|:(dead_records|transfer_pages)$", key
            )
        ]
        left += [key for key in keys if ":r:" in key and client.pexpiretime(key) < 0]
        assert not left, f"these keys are left in Redis for good: {left}"

    def _check_shared_state(self):
        """The main stream has what the partitions have sent it, each row once."""
        client = self._world.redis.client
        count = self._world.partition_count
        own = [client.hgetall(f"{{logmq.{n}}}:logmq:disabled") for n in range(count) if count > 1]
        disabled = {name: at for each in own for name, at in each.items()}
        listed = client.hgetall("{logmq}:logmq:disabled")
        assert count == 1 or listed == disabled, f"senders see {listed}, and not {disabled}"
        raised = Counter(e.subject for e in self._history if e.what == "alert" and e.subject)
        assert set(raised.values()) <= {1}, f"the history has an alert twice: {raised}"
        words = [topic_of_id(id_).rpartition(".")[2] for id_ in announced_ids(self._history)]
        assert words == (["began", "ended"] * len(words))[: len(words)], f"wrong pairs: {words}"
        former = [f"{{logmq.{n}}}:*" for n in range(4) if n >= count or count == 1]
        left = [key for pattern in former for key in client.keys(pattern)]
        left = [key for key in left if re.search(b":(health$|failures:|r:)", key)]
        assert not left, f"a former partition still has {left}"


def _given_up(letters):
    """Returns pairs of a sink and the id of an event or an attempt."""
    return {
        (sink, letter.event_id or letter.ids().get("attempt_id"))
        for letter in letters
        for sink in letter.sinks_given_up
    }


def _compact(body):
    """An entry gets its default `destination` when it is passed on to its partition."""
    return re.sub(rb'\s|,"destination":\{.*?\}', b"", body)
