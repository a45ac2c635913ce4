"""Keeps track of the checkpoints that the batcher has sent down the stages."""

from collections import Counter
from collections.abc import Iterable, Sequence

from pipeline.entry.partition import MAIN
from pipeline.erasure.scope import Erasure
from pipeline.stages.frames import Checkpoint


class Checkpoints:
    def __init__(self, delivery_count: int, partition: int = MAIN) -> None:
        self._partition = partition
        self._delivery_count = delivery_count
        self._last_id = 0
        self._open: dict[int, Checkpoint] = {}
        self._returns = Counter[int]()

    def start(
        self, erasures: Sequence[Erasure] = (), *, waits_for_sends: bool = True
    ) -> Checkpoint:
        self._last_id += 1
        self._open[self._last_id] = Checkpoint(
            self._last_id, list(erasures), waits_for_sends, self._partition
        )
        return self._open[self._last_id]

    def note_returned(self, ids: Iterable[int]) -> list[Checkpoint]:
        """Returns the checkpoints that have now come back from every delivery process."""
        complete = []
        for id_ in ids:
            self._returns[id_] += 1
            if self._returns[id_] == self._delivery_count:
                del self._returns[id_]
                complete.append(self._open.pop(id_))
        return complete
