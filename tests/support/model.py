"""The alert rules, written as plainly as possible, for one entry at a time. Times are in ms."""

from collections import defaultdict
from fnmatch import fnmatchcase
from math import ceil
from types import SimpleNamespace

DEFAULTS = {"consecutive_failures": 100, "thresholds": (50, 70, 90), "auto_disable": False}
DEFAULTS |= {"failing_for": 0, "failure_rate": 0, "rate_window": 3600, "rate_min_attempts": 20}


class Destination:
    def __init__(self):
        self.latest_success = float("-inf")
        self.disabled_at = float("inf")
        self.failures = []
        self.attempts = []  # each a tenth of the window, and whether it failed
        self.announced = set()
        self.alerted = False
        self.disabled = False
        self.is_failing = False
        self.is_flaky = False


class SerialModel:
    """`epoch` is the Unix time of 0, which decides where the tenths of a window begin."""

    def __init__(self, consecutive_failures=100, *, rules=(), epoch=0, **alerts):
        self.alerts = DEFAULTS | {"consecutive_failures": consecutive_failures} | alerts
        self.rules = rules
        self.epoch = epoch
        self.destinations = defaultdict(Destination)

    def rule(self, name):
        own = [r for r in self.rules if any(fnmatchcase(name, g) for g in r["destinations"])]
        return SimpleNamespace(**self.alerts | (own[0] if own else {}))

    def streak(self, name):
        return min(len(self.destinations[name].failures), self.rule(name).consecutive_failures)

    def streaks(self):
        return {name: self.streak(name) for name in self.destinations if self.streak(name)}

    def judge(self, name, time, failed, silenced=False, now=float("inf")):
        """Returns the alerts, as `alert_of` does. `now` is when the attempt is judged."""
        d = self.destinations[name]
        rule = self.rule(name)
        window = self._window(d, rule, time, failed)
        if not failed:
            return self._success(name, time, window)
        counts = time >= d.latest_success and (rule.consecutive_failures or rule.failing_for)
        d.failures += [time] if counts else []
        if silenced:
            return []

        alerts = []
        reasons = []
        if counts:
            reached = self._reached(name)
            alerts += [("consecutive_failure", max(reached))] if reached - d.announced else []
            d.announced |= reached
            reasons += ["consecutive_failure"] * (100 in reached)
            if 0 < rule.failing_for <= (seconds := (time - min(d.failures)) / 1000):
                alerts += [] if d.is_failing else [("failing", seconds)]
                d.is_failing = True
                reasons.append("failing_for")
        is_high = window and 100 * sum(window) / len(window) >= rule.failure_rate
        if is_high and len(window) >= rule.rate_min_attempts and not d.is_flaky:
            d.is_flaky = True
            alerts.append(("failure_rate", (sum(window), len(window))))
        if reasons and rule.auto_disable and not d.disabled:
            d.disabled = True
            d.disabled_at = now
            alerts.append(("disabled", reasons[0]))
        d.alerted |= bool(alerts)
        return alerts

    def _success(self, name, time, window):
        d = self.destinations[name]
        half = self.rule(name).failure_rate / 2
        closes = d.is_flaky and bool(window) and 100 * sum(window) / len(window) < half
        d.is_flaky &= not closes
        if time >= d.latest_success:
            d.latest_success = time
            d.failures = [moment for moment in d.failures if moment > time]
            d.announced &= self._reached(name)
            d.is_failing &= bool(d.failures)
            d.disabled &= bool(d.failures) or time > d.disabled_at
        elif not closes:
            return []
        recovered = d.alerted and not (d.failures or d.is_flaky or d.disabled)
        d.alerted &= not recovered
        return [("recovered", None)] if recovered else []

    def _reached(self, name):
        rule = self.rule(name)
        streak = self.streak(name)
        needs = {t: ceil(t * rule.consecutive_failures / 100) for t in {*rule.thresholds, 100}}
        return {threshold for threshold, count in needs.items() if 0 < count <= streak}

    def _window(self, d, rule, time, failed):
        """Whether each attempt in it failed; none if this one is not among them."""
        if not rule.failure_rate:
            return []
        own = (self.epoch + time) * 10 // round(rule.rate_window * 1000)
        d.attempts.append((own, failed))
        first = max(d.attempts)[0] - 9
        return [failed for tenth, failed in d.attempts if tenth >= first] if own >= first else []


def alert_of(event):
    """The last word of an event's topic, and what matters most in its details."""
    data = event["data"]
    word = event["topic"].rpartition(".")[2]
    match word:
        case "consecutive_failure":
            return word, data["consecutive_failures"]["threshold"]
        case "failing":
            return word, data["failing"]["seconds"]
        case "failure_rate":
            return word, (data["failure_rate"]["failed"], data["failure_rate"]["attempts"])
    return word, data.get("reason")
