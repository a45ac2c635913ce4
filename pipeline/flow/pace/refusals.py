"""A concurrency limit that follows a sink's refusals: 429, 503, 504 and timeouts.

Increase and decrease are both additive. Each refusal takes 1 off the limit, and each acceptance
adds 0.03. For example, if a sink has room for 16 requests at once, the limit falls to 16. It then
creeps up to 17 over some 33 acceptances, one request is refused, and it is back at 16. So about 3 %
of requests are refused. When the expected refusal does not come, the increase speeds up.

One request at a time may still be too much for a sink that limits requests a second. So the limit
goes on falling below 1, and even below 0, where it sets an interval between requests. There, each
step of 1 changes the rate by about a tenth. For a sink that answers in 50 ms:

    limit    requests at once    requests a second
      4             4                   80
      1             1                   20
      0             1                   18
     -6             1                   10

A sink that refuses everything for a while, in an outage or at the end of a quota, is in a blackout.
When the blackout ends, the limit doubles in each round trip, as in TCP's slow start, up to about
what the sink averaged. See `_resume_after_blackout`.

Refusals that have nothing to do with load do not lower the limit. See noise.py.
"""

from math import exp, log

from msgspec import Struct, field

from pipeline.flow import NEVER
from pipeline.flow.circuit import FAILURES_TO_OPEN, PROBE_INTERVAL
from pipeline.flow.pace.noise import NoiseFilter

# Each acceptance adds this to the limit, so at a sink's capacity this share of requests is refused.
_BASE_INCREASE = 0.03
# Below a limit of 1, a step of 1 changes the rate by about this fraction.
_RATE_STEP = 0.1
_MIN_LATENCY = 0.0005
# This many refusals in a row are a blackout, if they leave the limit below 1.
_BLACKOUT_REFUSALS = 4
_SLOW_START_LIMIT = 8
# These are the bounds of `quiet_period`, in seconds.
_MIN_QUIET_PERIOD = 2.0
_MAX_QUIET_PERIOD = 60.0


class RefusalLimit(Struct, array_like=True):
    max_limit: int
    limit: float
    noise: NoiseFilter = field(default_factory=NoiseFilter)
    # Both latencies are moving averages over accepted requests. The serial latency counts only
    # requests that were alone in flight, so it is the interval that matches a limit of 1.
    latency: float = 0
    serial_latency: float = 0
    accepted_in_a_row: int = 0
    refused_in_a_row: int = 0
    last_refused_at: float = -NEVER
    # These two describe the start of the latest run of refusals.
    run_started_at: float = 0
    limit_before_run: float = 0
    # This is the time of the first acceptance since the start, or since the latest blackout.
    accepting_since: float = NEVER
    # The limit may climb at full speed once the sink has refused nothing for this many seconds.
    quiet_period: float = _MIN_QUIET_PERIOD
    # Below this threshold, the limit doubles in each round trip. A refusal ends the slow start.
    slow_start_threshold: float = -NEVER

    @property
    def max_in_flight(self) -> int:
        return max(1, int(self.limit))

    @property
    def interval(self) -> float:
        """Returns the seconds to leave between requests, or 0 if the limit is at least 1.

        While the sink refuses everything, the interval is at least half of the time that this has
        lasted. It never exceeds the interval between the probes of an open circuit.
        """
        if self.limit >= 1:
            return 0
        run_seconds = self.last_refused_at - self.run_started_at if self.refused_in_a_row > 2 else 0
        interval = self._serial_interval() / _limit_to_load(self.limit)
        return min(max(interval, run_seconds / 2), PROBE_INTERVAL)

    def note_accepted(self, count: int, latency: float, in_flight: int, now: float) -> None:
        self.latency = _moving_average(self.latency, latency, count)
        if in_flight == 1 and 1 <= self.limit < 3:
            serial_latency = _moving_average(self.serial_latency, latency, count)
            self.serial_latency = min(serial_latency, self.latency)
        if self.refused_in_a_row >= _BLACKOUT_REFUSALS and self.limit < 1:
            if now - latency < self.run_started_at:
                return  # These requests were sent before the blackout, so it may not be over.
            self._resume_after_blackout(now)
        self.refused_in_a_row = 0
        self.accepted_in_a_row += count
        self.accepting_since = min(self.accepting_since, now)
        self.limit = min(self.limit + count * self._increase(now), self.max_limit)
        self.noise.note_accepted(count, self.limit)

    def note_refused(self, count: int, in_flight: int, now: float) -> None:
        """Lowers the limit for `count` refused requests, which `in_flight` still includes."""
        has_settled_below_max = self.slow_start_threshold <= self.limit < 0.9 * self.max_limit
        count -= self.noise.ignore(count, self.limit, counts_toward_recheck=has_settled_below_max)
        if not count:
            return
        old_limit = self.limit
        # Acceptances of earlier requests can arrive among the refusals. So a refusal starts a new
        # run only if the refusal before it is more than a round trip old.
        if not self.refused_in_a_row and now - self.last_refused_at > self.latency:
            self.run_started_at = now
            self.limit_before_run = old_limit
        self.refused_in_a_row += count
        self.accepted_in_a_row = 0
        self.last_refused_at = now
        self.slow_start_threshold = -NEVER
        if self.refused_in_a_row >= FAILURES_TO_OPEN:
            # With a limit of 1,000 and 5 requests in flight, 995 refusals would change nothing.
            self.limit = min(self.limit, in_flight)
        min_limit = _load_to_limit(self._serial_interval() / PROBE_INTERVAL)
        self.limit = max(self.limit - count, min_limit)
        restored_limit = self.noise.note_decrease(
            refused=count, old_limit=old_limit, new_limit=self.limit, latency=self.latency, now=now
        )
        if restored_limit is not None:
            self.limit = restored_limit
            self.slow_start_threshold = self.max_limit
            self.refused_in_a_row = 0

    def _serial_interval(self) -> float:
        """Returns the seconds between requests at a limit of exactly 1."""
        return min(max(self.serial_latency, _MIN_LATENCY), PROBE_INTERVAL)

    def _increase(self, now: float) -> float:
        """Returns how much one acceptance adds to the limit. Adding 1 doubles it each round trip.

        At the sink's capacity, a refusal comes after some 33 acceptances. A longer run suggests
        that the sink has more room, so the increase grows with the square of the run: 0.03 up to
        33 acceptances, 0.27 at 100, and 1 at about 200. A recent refusal caps the increase.
        """
        if self.limit < self.slow_start_threshold:
            return 1
        if now - self.last_refused_at > max(self.quiet_period, 2 * self.latency):
            max_increase = 1.0
        elif now - self.accepting_since < self.quiet_period:
            max_increase = _BASE_INCREASE
        else:
            max_increase = 3 * _BASE_INCREASE
        expected_refusals = self.accepted_in_a_row * _BASE_INCREASE
        return min(_BASE_INCREASE * max(1, expected_refusals) ** 2, max_increase)

    def _resume_after_blackout(self, now: float) -> None:
        """Begins a slow start toward the load that the sink averaged, counting the blackout.

        If a sink accepted for 6 s at a limit of 50 and then refused for 4 s, the slow start ends at
        50 * 6 / 10 = 30, which would spread the same quota over all 10 s. After a short outage of a
        sink that had long been healthy, the same sum gives nearly the old limit. The result is
        never less than 40 % of the old load.
        """
        cycle = self.last_refused_at - self.accepting_since
        accepting_share = (self.run_started_at - self.accepting_since) / cycle if cycle > 0 else 1
        average_load = _limit_to_load(self.limit_before_run) * max(accepting_share, 0.4)
        self.slow_start_threshold = _load_to_limit(average_load)
        self.limit = min(self.slow_start_threshold, _SLOW_START_LIMIT)
        self.accepting_since = now
        # A quota refuses nothing until it runs out, so only a quiet longer than its cycle counts.
        self.quiet_period = min(max(_MIN_QUIET_PERIOD, 1.5 * cycle), _MAX_QUIET_PERIOD)


def _limit_to_load(limit: float) -> float:
    """Returns the average number of requests in flight at a limit: 4 at 4, and 0.5 at -6."""
    return limit if limit >= 1 else exp(_RATE_STEP * (limit - 1))


def _load_to_limit(load: float) -> float:
    return load if load >= 1 else 1 + log(load) / _RATE_STEP


def _moving_average(average: float, sample: float, count: int) -> float:
    """Moves an average toward `sample`, by a tenth of the way for each of `count` replies."""
    return average + (sample - average) * min(1, count / 10) if average else sample
