"""A concurrency limit that follows a sink's latency, much as TCP Vegas does.

Some sinks never refuse a request. They queue it, so even their fastest replies get slower. The
rule samples replies for about one round trip at a time, and works out from each sample:

    queue delay    = the sample's min latency - the base latency (the latency with no queue)
    service time   = the sample's mean latency - queue delay
    target latency = service time + a short wait, so that the sink is never idle
    ideal limit    = throughput * target latency (Little's law)

For example, a sink has 16 workers and takes 0.1 s for a request, so it accepts 160 a second. With
200 requests in flight, each takes 1.25 s, of which 1.15 s is queue delay. The target latency is
0.1 + 0.15 = 0.25 s, so the limit is cut to 160 * 0.25 = 40. The sink still accepts 160 a second.

A sink that has no queue, but has slowed from 0.1 s to 1.25 s, gives the same sample. So every cut
is a trial, which the next sample judges. At a limit of 40, this second sink still takes 1.25 s, and
accepts only 32 a second. The cut is then undone, and 1.25 s becomes the base latency.

While the mean latency is below the target, the limit rises to the ideal limit.
"""

from msgspec import Struct

from pipeline.flow import NEVER

_MIN_SAMPLE_SECONDS = 0.1
_MIN_SAMPLE_REPLIES = 16
# Requests may queue at the sink for this many seconds, or for half their service time if longer.
_ALLOWED_QUEUE_DELAY = 0.15
# A cut is tried only if it would take both the latency and the limit below this fraction.
_CUT_THRESHOLD = 0.6


class _Sample(Struct, array_like=True):
    """The accepted requests whose replies have arrived since `started_at`."""

    started_at: float
    replies: int = 0
    total_latency: float = 0
    min_latency: float = NEVER


class _Trial(Struct, array_like=True):
    """A cut of the limit that the next sample will keep or undo."""

    started_at: float
    limit_before: int
    min_throughput: float
    min_latency_before: float


class LatencyLimit(Struct, array_like=True):
    max_limit: int
    limit: int
    base_latency: float = NEVER
    sample: _Sample | None = None
    trial: _Trial | None = None

    def note_accepted(self, sent_at: list[float], is_limit_in_use: bool, now: float) -> None:
        """Adds replies to the sample, and adjusts the limit once the sample is complete.

        `is_limit_in_use` says whether enough requests were in flight to come near the limit. If
        not, a low throughput shows only that there was little to send.
        """
        if self.trial:
            # Requests that were sent before the cut say nothing about its effect.
            sent_at = [at for at in sent_at if at >= self.trial.started_at]
        if not sent_at:
            return
        min_latency = now - max(sent_at)
        self.base_latency = min(self.base_latency, min_latency)
        sample = self.sample
        if not sample:
            # A sample starts at a reply, so the wait for that reply does not lower its throughput.
            self.sample = _Sample(now)
            return
        sample.replies += len(sent_at)
        sample.total_latency += now * len(sent_at) - sum(sent_at)
        sample.min_latency = min(sample.min_latency, min_latency)
        # Requests that start together are answered together, so a short sample could catch just
        # one burst of replies. A sample lasts half a round trip, or a whole one to judge a trial.
        round_trips = 1 if self.trial else 0.5
        mean_latency = sample.total_latency / sample.replies
        min_seconds = max(_MIN_SAMPLE_SECONDS, self.base_latency, mean_latency * round_trips)
        is_long_enough = now - sample.started_at >= min_seconds
        if is_long_enough and sample.replies >= min(_MIN_SAMPLE_REPLIES, self.limit):
            self.sample = _Sample(now)
            self._adjust_limit(sample, is_limit_in_use, now)

    def _adjust_limit(self, sample: _Sample, is_limit_in_use: bool, now: float) -> None:
        throughput = sample.replies / (now - sample.started_at)
        mean_latency = sample.total_latency / sample.replies
        if trial := self.trial:
            self.trial = None
            # The sink counts as faster if its latency came at least halfway back to the base.
            is_still_slow = sample.min_latency > (trial.min_latency_before + self.base_latency) / 2
            if is_still_slow and throughput < trial.min_throughput and is_limit_in_use:
                self.limit = trial.limit_before
                self.base_latency = sample.min_latency
            return
        queue_delay = sample.min_latency - self.base_latency
        service_time = mean_latency - queue_delay
        target_latency = service_time + max(_ALLOWED_QUEUE_DELAY, service_time / 2)
        ideal_limit = min(max(2, round(throughput * target_latency)), self.max_limit)
        if (
            target_latency < mean_latency * _CUT_THRESHOLD
            and ideal_limit < self.limit * _CUT_THRESHOLD
        ):
            # The trial's threshold lies halfway between the throughputs of the two kinds of sink.
            throughput_if_only_slow = ideal_limit / mean_latency
            self.trial = _Trial(
                started_at=now,
                limit_before=self.limit,
                min_throughput=(throughput + throughput_if_only_slow) / 2,
                min_latency_before=sample.min_latency,
            )
            self.limit = ideal_limit
            self.sample = None
        elif target_latency > mean_latency:
            self.limit = max(self.limit, ideal_limit)
