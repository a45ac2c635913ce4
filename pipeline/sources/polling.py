"""What the consumers of SQS and Pub/Sub share. Both poll, and neither broker can reject."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence

from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.flow.relay import Held
from pipeline.sources.calls import Calls
from pipeline.sources.interface import Arrivals, QueueDepth

CLOSE_TIMEOUT = 1.0


class PollingConsumer(ABC):
    def __init__(self, name: str, threads: int) -> None:
        self._name = name
        self._calls = Calls(threads)
        self._arrived: list[Held] = []
        self._to_reject: deque[Held] = deque()
        self._rejected: list[Held] = []
        self.outage: OutageError | None = None
        self.depth: QueueDepth | None = None
        self.why_cannot_reject = ""

    def fileno(self) -> int:
        return self._calls.fileno()

    def wake_at(self) -> float:
        # The process wakes for each heartbeat, which is often enough for this consumer's timers.
        return NEVER

    def reject(self, messages: Sequence[Held], now: float) -> None:
        self._to_reject += messages
        self._finish(now)

    def take_rejected(self) -> list[Held]:
        rejected = self._rejected
        self._rejected = []
        return rejected

    @abstractmethod
    def _finish(self, now: float) -> None:
        """Starts the calls that ack messages, and that send rejected ones to the dead letters."""

    @abstractmethod
    def _max_silence(self) -> float:
        """The queue is in an outage if no call ends for so many seconds."""

    def _end_step(self, now: float) -> Arrivals:
        """Updates `outage`, and returns the messages that have arrived since the last step."""
        is_silent = now - self._calls.unanswered_since > self._max_silence()
        silence = OutageError(f"{self._name} does not answer") if is_silent else None
        self.outage = next(iter(self._calls.errors.values()), silence)
        arrived = self._arrived
        self._arrived = []
        return Arrivals(arrived)

    def _hand_back_rejects(self) -> None:
        """Returns the rejected messages to the source as new arrivals, if no queue takes them.

        That uses up no delivery, and their entries then wait in Redis.
        """
        self._arrived += self._to_reject
        self._to_reject.clear()

    def _finish_before_close(self, is_finishing: Callable[[], object]) -> None:
        give_up_at = time.monotonic() + CLOSE_TIMEOUT
        while is_finishing() and time.monotonic() < give_up_at:
            time.sleep(0.01)
            now = time.monotonic()
            self._calls.collect(now)
            self._finish(now)
