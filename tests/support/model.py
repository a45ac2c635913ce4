"""The alert rules, written as plainly as possible, for one entry at a time. Times are in ms."""

from collections import defaultdict
from fnmatch import fnmatchcase
from math import ceil
from types import SimpleNamespace

from tests.support.model_widespread import RECENT_MS, WidespreadModel

DEFAULTS = {"consecutive_failures": 100, "thresholds": (50, 70, 90), "auto_disable": False}
DEFAULTS |= {"failing_for": 0, "failure_rate": 0, "rate_window": 3600, "rate_min_attempts": 20}
DEFAULTS |= {"disable_after": 0, "recover_after": 0}
DEFAULTS |= {"widespread_percent": 75, "widespread_tenants": 8, "widespread_max": 21600}


class Destination:
    def __init__(self):
        self.latest_success = float("-inf")
        self.latest_failure = float("-inf")
        self.disabled_at = float("inf")
        self.disabling_streak_start = None
        self.failures = []
        self.attempts = []  # each a tenth of the window, and whether it failed
        self.announced = set()
        self.alerted = False
        self.disabled = False
        self.is_failing = False
        self.is_flaky = False
        self.has_told_of_failing = False


class SerialModel:
    """`epoch` is the Unix time of 0, which decides where the tenths of a window begin."""

    def __init__(self, consecutive_failures=100, *, rules=(), epoch=0, **alerts):
        self.alerts = DEFAULTS | {"consecutive_failures": consecutive_failures} | alerts
        self.rules = rules
        self.epoch = epoch
        self.destinations = defaultdict(Destination)
        self.widespread = WidespreadModel(self.alerts, self.enable_since)

    def rule(self, name):
        own = [r for r in self.rules if any(fnmatchcase(name, g) for g in r["destinations"])]
        return SimpleNamespace(**self.alerts | (own[0] if own else {}))

    def streak(self, name):
        return min(len(self.destinations[name].failures), self.rule(name).consecutive_failures)

    def streaks(self):
        return {name: self.streak(name) for name in self.destinations if self.streak(name)}

    def judge(self, name, time, failed, silenced=False, now=float("inf"), tenant="acme"):
        """Returns the alerts, as `alert_of` does. `now` is when the attempt is judged.

        No two tenants may have a destination of the same name.
        """
        d = self.destinations[name]
        has_sign = not failed or time - d.latest_success <= self.alerts["widespread_max"] * 1000
        alerts = self.widespread.judge(
            (tenant or name) if has_sign else None, time, failed, silenced
        )
        if not failed:
            return alerts + self._success(name, time)
        if self.widespread.excuses(time):
            return alerts
        return alerts + self._failure(name, time, silenced, now)

    def _failure(self, name, time, silenced, now):
        d = self.destinations[name]
        rule = self.rule(name)
        window = self._window(d, rule, time, failed=True)
        d.latest_failure = max(d.latest_failure, time)
        counts = time >= d.latest_success and (rule.consecutive_failures or rule.failing_for)
        d.failures += [time] if counts else []
        if silenced:
            return []

        alerts = []
        reasons = []
        if counts:
            reached = self._reached(name)
            if reached - d.announced:
                alerts.append(("consecutive_failure", max(reached)))
            d.announced |= reached
            reasons += ["consecutive_failure"] * (100 in reached)
            first = min(d.failures)
            age = (time - first - self.widespread.excused_ms(first, time)) / 1000
            if 0 < rule.failing_for <= age:
                if not (d.is_failing or (rule.recover_after and d.has_told_of_failing)):
                    alerts.append(("failing", (time - first) / 1000))
                d.is_failing = True
                d.has_told_of_failing = True
                reasons.append("failing_for")
        is_high = window and 100 * sum(window) / len(window) >= rule.failure_rate
        if is_high and len(window) >= rule.rate_min_attempts and not d.is_flaky:
            d.is_flaky = True
            alerts.append(("failure_rate", (sum(window), len(window))))
        if reasons and rule.auto_disable and age >= rule.disable_after and not d.disabled:
            d.disabled = True
            d.disabled_at = now
            is_timed = rule.failing_for or rule.disable_after
            kept = sorted(d.failures)[0 if is_timed else -rule.consecutive_failures :]
            d.disabling_streak_start = kept[0]
            alerts.append(("disabled", reasons[0]))
        d.alerted |= bool(alerts)
        return alerts

    def _success(self, name, time):
        d = self.destinations[name]
        rule = self.rule(name)
        window = self._window(d, rule, time, failed=False)
        is_held = (
            rule.recover_after and d.alerted and time - d.latest_failure < rule.recover_after * 1000
        )
        is_latest = time >= d.latest_success
        if is_latest:
            d.latest_success = time
            d.failures = [moment for moment in d.failures if moment > time]
            d.announced &= d.announced if is_held else self._reached(name)
            d.is_failing &= bool(d.failures)
            d.disabled &= bool(d.failures) or time > d.disabled_at
        if is_held:
            return []
        is_low = bool(window) and 100 * sum(window) / len(window) < rule.failure_rate / 2
        closes = d.is_flaky and is_low
        d.is_flaky &= not closes
        is_well = not (d.failures or d.is_flaky or d.disabled)
        if not ((is_latest or closes) and d.alerted and is_well):
            return []
        d.alerted = False
        d.has_told_of_failing = False
        return [("recovered", None)]

    def enable_since(self, time, until=float("inf"), among=None):
        recent = [
            d
            for name, d in self.destinations.items()
            if d.disabled
            and time - RECENT_MS <= d.disabling_streak_start <= until
            and (among is None or name in among)
        ]
        for d in recent:
            d.disabled = False
            d.failures = []
            d.announced = set()
            d.is_failing = False
            d.latest_failure = float("-inf")
        return len(recent)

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
        case "began" | "ended":
            return word, tuple(data["widespread"][key] for key in ("failing", "tenants", "enabled"))
    return word, data.get("reason")
