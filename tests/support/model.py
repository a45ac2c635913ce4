"""The alert rules, written as plainly as possible, for one entry at a time."""

from collections import defaultdict
from math import ceil


class Destination:
    def __init__(self):
        self.latest_success = float("-inf")
        self.failures = []
        self.announced = set()
        self.alerted = self.disabled = False


class SerialModel:
    def __init__(self, consecutive_failures=100, thresholds=(50, 70, 90), auto_disable=False):
        self.most, self.auto_disable = consecutive_failures, auto_disable
        self.needs = {t: ceil(t * self.most / 100) for t in {*thresholds, 100}}
        self.destinations = defaultdict(Destination)

    def streak(self, name):
        return min(len(self.destinations[name].failures), self.most)

    def streaks(self):
        return {name: self.streak(name) for name in self.destinations if self.streak(name)}

    def judge(self, name, time, failed):
        """Returns the alerts: the last word of each topic, and the threshold or None."""
        d = self.destinations[name]
        if time < d.latest_success or (failed and not self.most):
            return []
        if not failed:
            d.latest_success = time
            d.failures = [moment for moment in d.failures if moment > time]
            d.announced = {t for t in d.announced if self.needs[t] <= self.streak(name)}
            recovered, d.alerted = d.alerted and not d.failures, d.alerted and bool(d.failures)
            return [("recovered", None)] if recovered else []

        d.failures.append(time)
        reached = {t for t, count in self.needs.items() if self.streak(name) >= count}
        alerts = [("consecutive_failure", max(reached))] if reached - d.announced else []
        d.announced |= reached
        if 100 in reached and self.auto_disable and not d.disabled:
            d.disabled = True
            alerts.append(("disabled", None))
        d.alerted |= bool(alerts)
        return alerts


def alert_of(event):
    """An event in the form that SerialModel.judge returns."""
    level = event["data"].get("consecutive_failures", {})
    return event["topic"].rpartition(".")[2], level.get("threshold")
