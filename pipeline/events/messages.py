"""An event in words, for a person. It is read from the envelope, so that redaction holds."""

import shlex
from collections.abc import Callable
from functools import cached_property
from urllib.parse import urlsplit

import msgspec

from pipeline.common.hints import hint
from pipeline.common.text import clipped, duration
from pipeline.entry.surrogates import replace_lone_surrogates
from pipeline.events.envelope import ATTEMPT_TOPICS, topic_of_id

# What a sink for people gets unless it says otherwise. Such services take few requests at once.
FOR_PEOPLE: dict[str, object] = {
    "topics": ["alert.destination.*"],
    "ordered": True,
    "concurrency": 4,
}
RECOVERED = "alert.destination.recovered"

# In bytes. Together they keep a message within the least that any service allows, 2,000.
_ID = 256
_NAME = 100
_WORD = 60
_COMMAND = 500
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])

Quote = Callable[[str], str]  # marks a tenant's text as such


class Message:
    def __init__(self, event_id: str, body: bytes) -> None:
        self._body = replace_lone_surrogates(body)
        self.topic = topic_of_id(event_id) or self.field("topic")

    def field(self, path: str) -> str:
        """A string or a number of the envelope, as text; otherwise empty."""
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
        """The rest of a URL may hold a secret."""
        try:
            return urlsplit(self.field("data.destination.config.url")).hostname or ""
        except ValueError:
            return ""

    def title(self, quote: Quote = str) -> str:
        tenant = f" of tenant {quote(_shown(self.tenant, _NAME))}" if self.tenant else ""
        name = quote(_shown(self.destination or "[redacted]", _NAME))
        return f"Destination {name}{tenant} {self._what()}"

    def facts(self) -> dict[str, str]:
        facts = {
            "Tenant": _shown(self.tenant, _ID),
            "Destination": _shown(self.destination, _ID),
            "Host": _shown(self.host, _NAME),
            "Type": "" if self.host else _shown(self.field("data.destination.type"), _WORD),
            "Last reply": _shown(self.field("data.attempt.code"), _WORD),
            "At": _shown(self.field("data.attempt.time") or self.field("time"), _WORD),
            "Attempt": _shown(self.field("data.attempt.id"), _NAME),
            "Deployment": _shown(self.field("deployment_id"), _WORD),
        }
        return {label: value for label, value in facts.items() if value}

    def commands(self) -> dict[str, str]:
        """What to run next. A command that could not be shown as it is, is left out."""
        ids = self.tenant, self.destination
        is_plain = all(_shown(id_, _WORD) == id_ and not {*id_} & {*"`'"} for id_ in ids)
        if (
            not (is_plain and self.destination)
            or "[redacted]" in ids
            or self.topic in (RECOVERED, ATTEMPT_TOPICS[0])
        ):
            return {}
        tenant, destination = map(shlex.quote, ids)
        commands = {"See why": hint(f"logs --tenant={tenant} --destination={destination}")}
        if self.topic.endswith(".disabled"):
            commands["Once it is mended"] = hint("destinations enable", *ids)
        return {
            label: text
            for label, text in commands.items()
            if _shown(text, _COMMAND) == text and "`" not in text
        }

    def lines(self, quote: Quote = str) -> list[str]:
        return [f"{name}: {quote(text)}" for name, text in (self.facts() | self.commands()).items()]

    def _what(self) -> str:
        def number(path: str) -> str:
            text = self.field(f"data.{path}")
            return text if text.replace(".", "", 1).isdecimal() and len(text) < 20 else "?"

        def span(path: str) -> str:
            return "?" if (text := number(path)) == "?" else duration(float(text))

        match self.topic.rpartition(".")[2]:
            case "consecutive_failure":
                current, most = (number(f"consecutive_failures.{k}") for k in ("current", "max"))
                times = "once" if current == "1" else f"{current} times in a row"
                return f"has failed {times}; the limit is {most}"
            case "failing":
                return f"has failed every attempt for {span('failing.seconds')}"
            case "failure_rate":
                failed, attempts = (number(f"failure_rate.{k}") for k in ("failed", "attempts"))
                return f"failed {failed} of {attempts} attempts in {span('failure_rate.window')}"
            case "disabled":
                return "is disabled, since it kept failing"
            case "recovered":
                return "has recovered"
            case "exhausted_retries":
                return f"failed an event's last retry, attempt {number('attempt.attempt_number')}"
            case "success":
                return "accepted an attempt"
            case _:
                return "failed an attempt"


def _shown(text: str, most_bytes: int) -> str:
    """Mail programs and pagers make a link of any URL."""
    return clipped(text.replace("://", "[:]//"), most_bytes)
