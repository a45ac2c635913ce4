import contextlib
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import click

from pipeline.alerts.settings import AlertSettings
from pipeline.alerts.verdict import KINDS
from pipeline.broker.connection import Broker
from pipeline.broker.health.history import RaisedAlert
from pipeline.broker.health.rules_trial import RulesTrial, in_pages
from pipeline.broker.settings import BrokerSettings, RedisSettings
from pipeline.common.text import plural
from pipeline.entry.parsing import Entry
from pipeline.entry.times import format_ms
from pipeline.questions.parameters import SINCE, UNTIL
from pipeline.settings.load import load_alerts
from procs.cli import context, output
from procs.cli.alerts import list_alerts
from procs.cli.options import config_option, json_option, limit_option, options_for
from procs.cli.scratch_redis import scratch_redis

_WEEK_US = 7 * 86400 * 10**6
_EXAMPLE = "Example: logmq rules try stricter.toml --since 30d"


@click.group("rules", epilog=_EXAMPLE)
@config_option
def command() -> None:
    """Try alert rules on the saved entries."""


@command.command("try", epilog=_EXAMPLE)
@click.argument("file", type=click.Path(readable=False, path_type=Path))
@options_for(SINCE._replace(help=f"{SINCE.help}  [default: 7d]"), UNTIL)
@limit_option
@json_option
@config_option
def try_rules(
    file: Path, since: int | None, until: int | None, limit: int | None, as_json: bool
) -> None:
    """List the alerts that the [alerts] of FILE would have raised, oldest first.

    Nothing is changed or sent.
    """
    until = time.time_ns() // 1000 if until is None else until
    since = until - _WEEK_US if since is None else since
    if since >= until:
        raise click.UsageError("--since must be before --until, and in the past")
    tried = load_alerts(file)
    settings = context.load_settings()
    for warning in tried.warnings():
        output.note(f"warning: {warning}")
    with (
        contextlib.closing(settings.mode.store.open_reader()) as store,
        scratch_redis(settings) as url,
    ):
        comparison = _Comparison(url, tried, None if as_json else settings.alerts)
        alerts = comparison.run(store.outlines(since, until))
        if as_json:
            output.write_json(islice(alerts, limit or None))
            return
        list_alerts(alerts, "these rules raise no alert", limit)
        deque(alerts, maxlen=0)  # The counts include the alerts that were not listed.
    period = f"from {format_ms(since // 1000)} to {format_ms(until // 1000)}"
    click.echo()
    output.say(f"{plural(comparison.attempts, 'attempt')} {period}")
    output.table(("ALERT", "THESE RULES", "RULES IN FORCE"), comparison.counts())


class _Comparison:
    """Runs the rules to try, and beside them those in force, if it is given any."""

    def __init__(self, url: str, tried: AlertSettings, in_force: AlertSettings | None) -> None:
        def trial(name: str, alerts: AlertSettings) -> RulesTrial:
            return RulesTrial(Broker(RedisSettings(url=url), BrokerSettings(stream=name)), alerts)

        self._tried = trial("tried", tried)
        self._in_force = trial("in_force", in_force) if in_force else None
        self._tried_counts = Counter[str]()
        self._in_force_counts = Counter[str]()
        self.attempts = 0

    def run(self, entries: Iterable[Entry]) -> Iterator[RaisedAlert]:
        for page in in_pages(entries):
            self.attempts += len(page)
            if self._in_force:
                self._in_force_counts.update(alert.topic for alert in self._in_force.judge(page))
            alerts = self._tried.judge(page)
            self._tried_counts.update(alert.topic for alert in alerts)
            yield from alerts

    def counts(self) -> Iterator[tuple[str, str, str]]:
        for topic in (kind.topic for kind in KINDS):
            if self._tried_counts[topic] or self._in_force_counts[topic]:
                yield topic, f"{self._tried_counts[topic]:,}", f"{self._in_force_counts[topic]:,}"
