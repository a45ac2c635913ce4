"""Shares costly answers among viewers, so that more viewers do not mean more work.

An answer is reused for a multiple of the time that it took. So a small store is read for every
page, and a large one only now and then.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# An answer that takes less than this is never reused.
_CHEAP_SECONDS = 0.02
_MAX_REUSE = 300.0
_MAX_REUSE_OF_PROBLEM = 5.0
_KEEP_SECONDS = 900.0
_MAX_ANSWERS = 256


@dataclass
class Part(Generic[T]):
    """One part of a page, which has a value, a problem, or neither."""

    value: T | None = None
    problem: str = ""
    seconds: float = 0
    read_at: float = field(default_factory=time.monotonic)

    @property
    def age(self) -> float:
        return time.monotonic() - self.read_at

    @property
    def is_empty(self) -> bool:
        """Whether the read found nothing or, for a shared part, has yet to end."""
        return self.value is None and not self.problem


@dataclass
class _Answer:
    part: Part[Any] = field(default_factory=Part)
    reading: asyncio.Task[None] | None = None


class Shared:
    def __init__(self) -> None:
        self._answers: OrderedDict[Hashable, _Answer] = OrderedDict()

    async def get(
        self,
        key: Hashable,
        read: Callable[[], Coroutine[Any, Any, Part[T]]],
        *,
        reuse: float,
        max_wait: float | None = None,
    ) -> Part[T]:
        """Returns the answer, which lasts `reuse` times as long as it took.

        After `max_wait`, this returns the previous answer, and the reading goes on.
        """
        answer = self._answers.pop(key, None) or _Answer()
        self._answers[key] = answer
        if len(self._answers) > _MAX_ANSWERS:
            self._answers.popitem(last=False)

        async def renew() -> None:
            try:
                answer.part = await read()
            finally:
                answer.reading = None

        limit = _MAX_REUSE_OF_PROBLEM if answer.part.problem else _MAX_REUSE
        lifetime = min((answer.part.seconds - _CHEAP_SECONDS) * reuse, limit)
        if answer.reading is None and answer.part.age >= lifetime:
            answer.reading = asyncio.create_task(renew())
        if answer.reading:
            ended, _ = await asyncio.wait([answer.reading], timeout=max_wait)
            for task in ended:
                task.result()
        return answer.part

    def drop(self, *keys: Hashable) -> None:
        for key in keys:
            self._answers.pop(key, None)

    def drop_old(self) -> None:
        self.drop(*[key for key, kept in self._answers.items() if kept.part.age > _KEEP_SECONDS])
