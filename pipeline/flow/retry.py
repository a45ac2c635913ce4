"""Decides an event's next try from the result of a send, for the broker and disk buffers alike."""

from random import Random

from msgspec import Struct

from pipeline.flow.work import EventRef, Outcome, Result

MAX_RETRY_AFTER = 3600.0


class NextTry(Struct, frozen=True):
    tries: int  # The event has used this many tries so far.
    # The delay is None if the event is due at once, as it is after most deferrals.
    delay: float | None = None
    given_up: str = ""  # If this is set, it says why there will be no next try.


class RetryPolicy:
    def __init__(
        self, max_tries: int, backoff: float, backoff_max: float, random: Random | None = None
    ) -> None:
        self._max_tries = max_tries
        self._backoff = backoff
        self._backoff_max = backoff_max
        self._random = random or Random()

    def next_try(self, ref: EventRef, result: Result) -> NextTry:
        """Plans for an event that was neither accepted nor dropped. Only a failure uses a try."""
        if result.outcome is Outcome.DEFERRED:
            return NextTry(ref.tries, result.retry_after or None)
        if result.outcome is Outcome.UNDELIVERABLE:
            return NextTry(ref.tries, given_up=result.reply)
        tries = ref.tries if result.outcome is Outcome.THROTTLED else ref.tries + 1
        doubled = self._backoff * 2.0 ** min(ref.tries, 64)
        backoff = min(doubled, self._backoff_max) * self._random.uniform(0.75, 1)
        delay = max(backoff, min(result.retry_after, MAX_RETRY_AFTER))
        is_out_of_tries = tries >= self._max_tries and tries > ref.tries
        return NextTry(
            tries, delay, spent_reason(ref.sink, tries, result.reply) if is_out_of_tries else ""
        )


def spent_reason(sink: str, tries: int, reply: str) -> str:
    return f"sink {sink} failed {tries} {'try' if tries == 1 else 'tries'}; last reply: {reply}"
