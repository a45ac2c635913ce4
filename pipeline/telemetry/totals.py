"""Adds up what the batchers of a node's partitions report."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from pipeline.entry.partition import MAIN
from pipeline.settings.sizing import Plan
from pipeline.telemetry.model import Depth, WindowState


def sum_depths(depths: Mapping[int, Depth], partitions: Collection[int]) -> Depth:
    """Returns the main stream's depth, with these partitions' entries, as of the oldest."""
    parts = [depths.get(partition, Depth()) for partition in {MAIN, *partitions}]
    parked = Counter[str]()
    for part in parts:
        parked.update(part.parked)
    return replace(
        depths[MAIN],
        at=min(part.at for part in parts),
        backlog=sum(part.backlog for part in parts),
        pending=sum(part.pending for part in parts),
        oldest_age=max(part.oldest_age for part in parts),
        parked=dict(parked),
    )


def sum_windows(windows: Sequence[WindowState], plan: Plan) -> WindowState:
    return WindowState(
        held=sum(window.held for window in windows),
        limit=plan.window,
        bytes=sum(window.bytes for window in windows),
        byte_limit=plan.entry_bytes,
        exhausted=any(window.exhausted for window in windows),
    )
