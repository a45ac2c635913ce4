"""Decides how often to ask the sentinels or a cluster where the primary is."""

from pipeline.flow import NEVER

ASK_TIMEOUT = 0.5
_INTERVAL = 0.25
_BACKOFF_WHEN_NONE_ANSWERS = 5.0


class AskSchedule:
    def __init__(self) -> None:
        self._ask_at = -NEVER

    def is_due(self, now: float) -> bool:
        return now >= self._ask_at

    def note_answer(self, now: float) -> None:
        self._ask_at = now + _INTERVAL

    def note_none_answers(self, now: float) -> None:
        self._ask_at = now + _BACKOFF_WHEN_NONE_ANSWERS
