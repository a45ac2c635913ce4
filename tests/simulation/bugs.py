"""Bugs to plant, to show that the simulation can fail. Each replaces some of the real source."""

import inspect
import sys
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from pipeline.broker.nodes.order import JudgeForPeer, OrderLimit
from pipeline.broker.relay.requests import CollectReceipts
from pipeline.flow.fanin import FanIn
from pipeline.flow.retry import RetryPolicy
from pipeline.flow.window import Window
from pipeline.stages.batcher.core import Batcher
from pipeline.stages.batcher.reader import Reader
from pipeline.stages.delivery.digests import Digests
from tests.simulation.redis_host import Server


class Edit(NamedTuple):
    # This is a method, or None for the Lua.
    method: Callable | None
    old: str
    new: str


class Bug(NamedTuple):
    edits: list[Edit]
    # The failure must match this pattern.
    symptom: str
    # Seeds that this refuses could hardly show the bug, and are skipped to save time.
    suits: Callable = lambda scenario: True


def _has(*kinds, nodes=1):
    return lambda scenario: scenario.fault_kinds >= {*kinds} and scenario.node_count >= nodes


_WRONG_ALERTS = "invented|wrong|never got|two forms"

BUGS = {
    "an ack before the save": Bug(
        [
            Edit(
                Batcher._save_what_is_due,
                "(batch, None, now))",
                "(batch, None, now)); self._hand_on(batch, None, batch)",
            ),
            Edit(Batcher._note_saved, "self._without_refused(batch)", "[]"),
        ],
        "acked unsaved|not saved",
        _has("bad_store"),
    ),
    "an ack before every sink has answered": Bug(
        [Edit(FanIn.add, "ref.event_count == 1 and is_done", "is_done")],
        "acked before|never got",
    ),
    "a verdict that is not recorded": Bug(
        [
            Edit(
                None,
                "and record_verdict(i, verdict, silence) or",
                "and record_verdict(i, verdict, silence) and ids[i] or",
            )
        ],
        _WRONG_ALERTS,
        _has("bad_sink"),
    ),
    "no check after a failover": Bug(
        [Edit(None, "error({err = 'LOSTWRITES a count has gone back'})", "")],
        _WRONG_ALERTS,
        _has("failover"),
    ),
    "a source that acks before the replica has the entry": Bug(
        [Edit(CollectReceipts.run, "not replication.has_caught_up()", "False")],
        "not saved|never got|invented",
        lambda scenario: scenario.has_source and scenario.loses_writes,
    ),
    "nodes that judge in any order": Bug(
        [Edit(OrderLimit.count_allowed, "self.before_id is None", "True")],
        _WRONG_ALERTS,
        _has(nodes=2),
    ),
    "a stuck node's entries that are skipped": Bug(
        [Edit(JudgeForPeer.run, "judge.judge(entries, keys, is_for_peer=True)", "")],
        _WRONG_ALERTS,
        _has("stall_node", nodes=2),
    ),
    "a lost read that is not made again": Bug(
        [Edit(Reader._read_pending_again, "self._pending_after = FIRST_PENDING", "")],
        "never finished|" + _WRONG_ALERTS,
        _has("lose_reply"),
    ),
    "alerts that overtake each other": Bug(
        [Edit(None, "if is_behind then", "if false then")],
        "out of order",
        lambda scenario: any(sink["ordered"] for sink in scenario.sinks),
    ),
    "an alert that is not woken when the one before has gone": Bug(
        [Edit(None, "has_dropped = true", "")],
        "never finished",
        lambda scenario: any(sink["ordered"] for sink in scenario.sinks),
    ),
    "a try that is spent without a send": Bug(
        [Edit(RetryPolicy.next_try, "result.outcome is Outcome.DEFERRED", "False")],
        "is dead after",
    ),
    "a widespread failure that counts against its destinations": Bug(
        [Edit(None, "if not attempt.is_excused then", "if true then")],
        _WRONG_ALERTS,
        lambda scenario: scenario.tenant_count > 1,
    ),
    "a gathered alert that is acked before its digest": Bug(
        [Edit(Digests.deferral, "Outcome.DEFERRED", "Outcome.ACCEPTED")],
        "never got",
        lambda scenario: any("format" in sink for sink in scenario.sinks),
    ),
    "a page of transfers that is applied again": Bug(
        [Edit(None, "args.token ~= latest and args.kinds", "args.kinds")],
        "twice",
        lambda scenario: scenario.partition_count > 1 and scenario.node_count > 1,
    ),
    "a disabling that senders cannot see": Bug(
        [Edit(None, "disabled.list(row.destination, row.at)", "")],
        "senders see",
        lambda scenario: scenario.partition_count > 1 and scenario.alerts["auto_disable"],
    ),
    "a change of partitions that forgets the streaks' failures": Bug(
        [Edit(None, "lists.call_with('ZADD', SETS[name](destination), items)", "")],
        _WRONG_ALERTS,
        _has("change_partitions"),
    ),
    "a change of partitions that leaves a verdict behind": Bug(
        [Edit(None, "if record then packing.unpack_record(packed) end", "")],
        _WRONG_ALERTS,
        _has("change_partitions", "bad_sink"),
    ),
    "a sender's message that overtakes those from former partitions": Bug(
        [Edit(None, "if fields.body and not (fields.replay", "if false and not (fields.replay")],
        _WRONG_ALERTS,
        lambda scenario: scenario.changes_partitions and not scenario.sends_to_partitions,
    ),
    "a window without a bound": Bug(
        [Edit(Window.room, "self.limit - len(self.held)", "self.limit")],
        "window holds too many",
    ),
}


def plant(bug, monkeypatch):
    for edit in bug.edits:
        if edit.method:
            _edit_method(edit, monkeypatch)
        else:
            _edit_lua(edit, monkeypatch)


def _edit_method(edit, monkeypatch):
    source = textwrap.dedent(inspect.getsource(edit.method))
    assert source.count(edit.old) == 1, f"{edit.method.__qualname__} no longer has {edit.old!r}"
    module = sys.modules[edit.method.__module__]
    class_name, name = edit.method.__qualname__.split(".")
    defined = {}
    exec(source.replace(edit.old, edit.new), vars(module), defined)
    monkeypatch.setattr(getattr(module, class_name), name, defined[name])


def _edit_lua(edit, monkeypatch):
    evaluate = Server.evaluate
    edited = {}

    def evaluate_edited(server, source, keys, args):
        if source not in edited:
            edited[source] = source.replace(edit.old, edit.new)
        return evaluate(server, edited[source], keys, args)

    monkeypatch.setattr(Server, "evaluate", evaluate_edited)
