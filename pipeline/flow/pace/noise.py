"""Detects noise: refusals that a sink makes at the same ratio however little it is sent.

refusals.py lowers the concurrency limit for every refusal. That helps an overloaded sink. But if a
sink refuses one request in five at random, say because one of its five servers is broken, the limit
would fall to its minimum and the sink would still refuse one in five.

The two cases differ in what happens as the limit falls. Take two sinks that need 100 ms for each
request, whether they accept it or not:

                               at a limit of 100            at a limit of 50
    has room for 50 at once    accepts 500/s, refuses 500   accepts 500/s, refuses none
    refuses 1 in 5 at random   accepts 800/s, refuses 200   accepts 400/s, refuses 100

The first sink keeps its throughput and stops refusing. The second loses throughput and keeps its
ratio of 0.25 refusals for each acceptance. So the filter works in three steps:

1. Measure. Each time the limit has fallen by a tenth, record the throughput and the refusal ratio
   during that decline. A lower throughput than in an earlier decline, at a similar ratio, is noise.
2. Ignore. Restore the limit, and ignore that ratio of refusals from then on, with a margin. In the
   example, each acceptance adds 1.4 * 0.25 = 0.35 tokens to a bucket, and each ignored refusal
   takes one token. Refusals that find the bucket empty lower the limit as usual.
3. Recheck. The noise may end, and the tokens would then hide real overload. So after a number of
   ignored refusals, stop ignoring them. If the next decline shows a similar ratio, resume at once.
"""

from msgspec import Struct

# A decline needs this many acceptances, or its refusal ratio could be chance.
_MIN_ACCEPTED = 8
_DECLINES_KEPT = 5
# Two refusal ratios are similar if they are within this factor of each other.
_SIMILAR_FACTOR = 3
# Random refusals come in clusters, so the filter ignores more than the ratio that it measured,
# and the bucket has some spare room.
_RATIO_MARGIN = 1.4
_BUCKET_SLACK = 8
# A recheck is due after a number of ignored refusals. That number doubles at each recheck, and the
# noise of a few round trips is added to it, so that a high limit is not rechecked all the time.
_FIRST_RECHECK_AFTER = 100
_MAX_RECHECK_AFTER = 6400
_RECHECK_ROUND_TRIPS = 8


class _Decline(Struct, array_like=True):
    """The replies that arrived while the limit fell by `min_drop` from `start_limit`."""

    start_limit: float
    started_at: float
    seconds: float = 0
    accepted: int = 0
    refused: int = 0

    @property
    def min_drop(self) -> float:
        return max(3, self.start_limit / 10)

    @property
    def throughput(self) -> float:
        return self.accepted / self.seconds

    @property
    def refusal_ratio(self) -> float:
        return self.refused / self.accepted

    def shows_noise_since(self, earlier: "_Decline") -> bool:
        """Returns whether the throughput has clearly fallen while the refusal ratio has stayed."""
        # A small sample needs a larger fall: 30 % with 25 acceptances, and 10 % with 225 or more.
        tolerance = max(0.1, 1.5 / min(self.accepted, earlier.accepted) ** 0.5)
        return (
            self.throughput / earlier.throughput < 1 - tolerance
            and 1 / _SIMILAR_FACTOR < self.refusal_ratio / earlier.refusal_ratio < _SIMILAR_FACTOR
        )


class NoiseFilter(Struct, array_like=True):
    # This many refusals are ignored for each acceptance. It is 0 while no noise is known.
    ratio: float = 0
    tokens: float = 0
    # The last decline in the list is still being measured.
    declines: list[_Decline] = []
    recheck_after: int = _FIRST_RECHECK_AFTER
    ignored_since_check: int = 0
    # During a recheck, `ratio` is 0 and its former value is kept here.
    ratio_to_recheck: float = 0

    def note_accepted(self, count: int, limit: float) -> None:
        if self.ratio:
            # The bucket holds the noise of about one round trip.
            bucket_size = self.ratio * (max(limit, 0) + _BUCKET_SLACK) + _BUCKET_SLACK
            self.tokens = min(self.tokens + count * self.ratio, bucket_size)
        if self.declines:
            current = self.declines[-1]
            current.accepted += count
            has_recovered = limit > current.start_limit + current.min_drop
            if has_recovered:
                self.declines.clear()

    def ignore(self, count: int, limit: float, *, counts_toward_recheck: bool) -> int:
        """Spends tokens on `count` new refusals, and returns how many of them to ignore."""
        ignored = min(count, int(self.tokens))
        self.tokens -= ignored
        if counts_toward_recheck:
            self.ignored_since_check += ignored
        recheck_after = self.recheck_after + self.ratio * limit * _RECHECK_ROUND_TRIPS
        if self.ignored_since_check > recheck_after:
            self._start_recheck()
        return ignored

    def note_decrease(
        self, *, refused: int, old_limit: float, new_limit: float, latency: float, now: float
    ) -> float | None:
        """Records refusals that were not ignored, and so lowered the limit.

        Returns the limit to restore if they prove to be noise, and None otherwise.
        """
        if not self.declines or old_limit > self.declines[0].start_limit:
            self.declines = [_Decline(old_limit, now)]
        latest = self.declines[-1]
        latest.refused += refused
        latest.seconds = now - latest.started_at
        if (
            latest.start_limit - new_limit < latest.min_drop
            or latest.accepted < _MIN_ACCEPTED
            or latest.seconds <= latency
        ):
            return None  # The decline is still too small or too short to judge.

        finished = self.declines
        self.declines = [*finished[-_DECLINES_KEPT:], _Decline(new_limit, now)]
        # Unless noise is known already, the first decline is left out: it may have been a burst.
        earlier = finished[:-1] if self.ratio else finished[1:-1]
        if self.ratio_to_recheck / 3 < latest.refusal_ratio < self.ratio_to_recheck * 2:
            # The recheck has found the same noise again.
            self.ratio = (self.ratio_to_recheck + _RATIO_MARGIN * latest.refusal_ratio) / 2
            restored_limit = latest.start_limit
        elif any(map(latest.shows_noise_since, earlier)):
            # A decline with a far higher ratio was real overload, and must not count as noise.
            max_ratio = latest.refusal_ratio * _SIMILAR_FACTOR
            noisy = [decline for decline in finished if decline.refusal_ratio < max_ratio]
            total_refused = sum(decline.refused for decline in noisy)
            total_accepted = sum(decline.accepted for decline in noisy)
            # A decline counts only refusals that were not ignored, so its ratio adds to the old.
            self.ratio += _RATIO_MARGIN * total_refused / total_accepted
            restored_limit = noisy[0].start_limit
        else:
            return None
        self.tokens = self.ratio * max(restored_limit, _BUCKET_SLACK)
        self.ignored_since_check = 0
        self.ratio_to_recheck = 0
        self.declines = []
        return restored_limit

    def _start_recheck(self) -> None:
        self.ratio_to_recheck = self.ratio
        self.recheck_after = min(2 * self.recheck_after, _MAX_RECHECK_AFTER)
        self.ratio = 0
        self.tokens = 0
        self.ignored_since_check = 0
        self.declines.clear()
