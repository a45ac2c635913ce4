"""Describes an event for a person, in chat, mail or a pager.

Every fact is read from the event's envelope, so whatever was redacted there stays hidden.
"""

import shlex
from collections.abc import Callable
from functools import cached_property
from urllib.parse import urlsplit

import msgspec

from pipeline.alerts.verdict import BEGAN, ENDED, WIDESPREAD_TOPICS
from pipeline.common.hints import console_link, hint
from pipeline.common.text import clipped, duration
from pipeline.entry.surrogates import replace_lone_surrogates
from pipeline.events.envelope import ATTEMPT_TOPICS, topic_of_id

# These are the defaults for chat, pager and email sinks. Such services take few requests at once.
NOTIFICATION_DEFAULTS: dict[str, object] = {
    "topics": ["alert.destination.*"],
    "ordered": True,
    "concurrency": 4,
}
# A pager is left out, since each of its events opens or resolves an incident of its own.
DIGEST_DEFAULTS: dict[str, object] = {"digest_after": 5}
RECOVERED = "alert.destination.recovered"

# These limits are in bytes. Together they keep a message within 2,000, which is Discord's limit and
# the lowest of any service.
_MAX_ID = 256
_MAX_NAME = 100
_MAX_WORD = 60
_MAX_COMMAND = 500
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])

# A Quote wraps text that came from a tenant, so that the service reads no markup in it.
Quote = Callable[[str], str]


class Message:
    def __init__(self, event_id: str, body: bytes) -> None:
        self._body = replace_lone_surrogates(body)
        self.topic = topic_of_id(event_id) or self.field("topic")

    def field(self, path: str) -> str:
        """Returns the string or number at a dotted path in the envelope, as text, or else ""."""
        try:
            value = self._body
            for name in path.split("."):
                value = bytes(_MEMBERS.decode(value)[name])
            if value.startswith(b'"'):
                return msgspec.json.decode(value, type=str)
        except (ValueError, KeyError, RecursionError):
            return ""
        return value.decode() if value[:1].isdigit() else ""

    @cached_property
    def tenant(self) -> str:
        return self.field("tenant_id")

    @cached_property
    def destination(self) -> str:
        return self.field("data.destination.id") or self.field("data.attempt.destination_id")

    @cached_property
    def host(self) -> str:
        """Returns only the host of the destination's URL, since the rest may hold a secret."""
        try:
            return urlsplit(self.field("data.destination.config.url")).hostname or ""
        except ValueError:
            return ""

    @property
    def is_widespread(self) -> bool:
        return self.topic in WIDESPREAD_TOPICS

    @property
    def resolves(self) -> bool:
        return self.topic in (RECOVERED, ENDED.topic)

    def title(self, quote: Quote = str) -> str:
        if self.is_widespread:
            return self._widespread_title()
        tenant = f" of tenant {quote(_safe_text(self.tenant, _MAX_NAME))}" if self.tenant else ""
        name = quote(_safe_text(self.destination or "[redacted]", _MAX_NAME))
        return f"Destination {name}{tenant} {self._what_happened()}"

    def facts(self) -> dict[str, str]:
        facts = self._widespread_facts() if self.is_widespread else self._destination_facts()
        facts["Deployment"] = _safe_text(self.field("deployment_id"), _MAX_WORD)
        return {label: value for label, value in facts.items() if value}

    def _destination_facts(self) -> dict[str, str]:
        return {
            "Tenant": _safe_text(self.tenant, _MAX_ID),
            "Destination": _safe_text(self.destination, _MAX_ID),
            "Host": _safe_text(self.host, _MAX_NAME),
            "Type": "" if self.host else _safe_text(self.field("data.destination.type"), _MAX_WORD),
            "Last reply": _safe_text(self.field("data.attempt.code"), _MAX_WORD),
            "At": _safe_text(self.field("data.attempt.time") or self.field("time"), _MAX_WORD),
            "Attempt": _safe_text(self.field("data.attempt.id"), _MAX_NAME),
        }

    @property
    def _has_timed_out(self) -> bool:
        """Returns whether a widespread failure was ended by `widespread_max`, as far as is known.

        Whatever `widespread_percent` is, a failure that ends by itself leaves under two thirds.
        """
        failing, tenants = (self._number(f"widespread.{key}") for key in ("failing", "tenants"))
        if self.topic != ENDED.topic or "?" in (failing, tenants):
            return False
        return float(failing) * 3 >= float(tenants) * 2 > 0

    def _widespread_title(self) -> str:
        failing, tenants = (self._number(f"widespread.{key}") for key in ("failing", "tenants"))
        share = f"{failing} of the last {tenants} tenants"
        if self.topic == BEGAN.topic:
            advice = "Check your own network; meanwhile logmq will disable no destination"
            return f"Widespread failure: {share} are failing. {advice}"
        if self._has_timed_out:
            news = f"has reached widespread_max, though {share} are still failing"
        else:
            news = f"has ended: only {share} have yet to succeed"
        return f"The widespread failure {news}. Failures count against destinations again"

    def _widespread_facts(self) -> dict[str, str]:
        facts = {"Since": _safe_text(self.field("data.widespread.since"), _MAX_WORD)}
        if self.topic == BEGAN.topic:
            facts["Last reply"] = _safe_text(self.field("data.attempt.code"), _MAX_WORD)
        else:
            facts["Until"] = _safe_text(self.field("data.attempt.time"), _MAX_WORD)
        if (enabled := self._number("widespread.enabled")) != "0":
            facts["Enabled again"] = f"{enabled}, disabled in its first moments"
        return facts

    def commands(self) -> dict[str, str]:
        """Returns the commands to run next, by label."""
        if self.is_widespread:
            since = shlex.quote(self.field("data.widespread.since"))
            why = hint(f"stats --by=code --status=failed --since={since}")
            commands = {"See why": why} if since[:1].isdigit() else {}
            if self._has_timed_out:
                commands["If the fault is still yours"] = hint("silence add --all --for=12h")
            return pasteable(commands)
        ids = self.tenant, self.destination
        is_plain = all(_safe_text(id_, _MAX_WORD) == id_ and not {*id_} & {*"`'"} for id_ in ids)
        if (
            not (is_plain and self.destination)
            or "[redacted]" in ids
            or self.topic in (RECOVERED, ATTEMPT_TOPICS[0])
        ):
            return {}
        tenant, destination = map(shlex.quote, ids)
        commands = {"See why": hint(f"logs --tenant={tenant} --destination={destination}")}
        if self.topic.endswith(".disabled"):
            commands["Once it is fixed"] = hint("destinations enable", *ids)
        return pasteable(commands)

    def link(self) -> str:
        """Returns the console's page for this event, or ""."""
        if self.is_widespread:
            return console_link("/")
        if not self.destination or "[redacted]" in (self.tenant, self.destination):
            return ""
        return console_link("/destination", tenant=self.tenant, destination=self.destination)

    def lines(self, quote: Quote = str) -> list[str]:
        return [f"{name}: {quote(text)}" for name, text in (self.facts() | self.commands()).items()]

    def _number(self, path: str) -> str:
        text = self.field(f"data.{path}")
        return text if text.replace(".", "", 1).isdecimal() and len(text) < 20 else "?"

    def _what_happened(self) -> str:
        number = self._number

        def span(path: str) -> str:
            return "?" if (text := number(path)) == "?" else duration(float(text))

        match self.topic.rpartition(".")[2]:
            case "consecutive_failure":
                current, limit = (number(f"consecutive_failures.{k}") for k in ("current", "max"))
                times = "once" if current == "1" else f"{current} times in a row"
                return f"has failed {times}; the limit is {limit}"
            case "failing":
                return f"has failed every attempt for {span('failing.seconds')}"
            case "failure_rate":
                failed, attempts = (number(f"failure_rate.{k}") for k in ("failed", "attempts"))
                return f"failed {failed} of {attempts} attempts in {span('failure_rate.window')}"
            case "disabled":
                return "was disabled, since it kept failing"
            case "recovered":
                return "has recovered"
            case "exhausted_retries":
                return f"failed an event's last retry, attempt {number('attempt.attempt_number')}"
            case "success":
                return "accepted an attempt"
            case _:
                return "failed an attempt"


def pasteable(commands: dict[str, str]) -> dict[str, str]:
    """Leaves out each command that would have to be cut or escaped, and would then not work."""
    return {
        label: text
        for label, text in commands.items()
        if _safe_text(text, _MAX_COMMAND) == text and "`" not in text
    }


def _safe_text(text: str, max_bytes: int) -> str:
    """Clips text, and breaks any URL in it, since mail programs and pagers would make a link."""
    return clipped(text.replace("://", "[:]//"), max_bytes)
