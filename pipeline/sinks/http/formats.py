"""Builds request bodies for Slack, Discord and PagerDuty, and recognises their refusals."""

import html
import re
from collections.abc import Sequence
from hashlib import blake2b
from urllib.parse import urlsplit

import msgspec

from pipeline.entry.parsing import destination_key
from pipeline.events.digest import describe
from pipeline.events.messages import Message
from pipeline.flow.work import Event

PAGERDUTY_URL = "https://events.pagerduty.com/v2/enqueue"
_LINK_TEXT = "Open in the console"
_MAX_DISCORD_BYTES = 2000
_SUPPRESS_EMBEDS = 1 << 2
_DISCORD_PATH = re.compile(r"/api(?:/v[0-7])?(?=/webhooks/\d+/)")
_REFUSAL = re.compile(
    rb"""\s*(?:
        \{.*?"ok"\s*:\s*false                                   # Slack's API
      | [a-z]+(?:_[a-z]+)+\s*\Z                                 # Slack's webhooks: no_service
      | \{.*?"status"\s*:\s*"(?:invalid|throttle|error|fail)    # PagerDuty
      | <!doctype\s+html | <html                                # a web page: the URL is no webhook
    )""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)


def slack(batch: Sequence[Event]) -> bytes:
    """Returns the body of a Slack message.

    A tenant's text must not become a mention or a link. Slack reads those only between < and >,
    which are escaped here, and with `parse` off it does not link a bare URL.
    """
    message = describe(batch)
    text = "\n".join([f"*{message.title(_code_span)}*", *message.lines(_code_span)])
    text = html.escape(text, quote=False)
    if link := message.link():
        text += f"\n<{html.escape(link)}|{_LINK_TEXT}>"
    no_pings_or_previews = {"parse": "none", "unfurl_links": False, "unfurl_media": False}
    return msgspec.json.encode({"text": text} | no_pings_or_previews)


def discord(batch: Sequence[Event]) -> bytes:
    message = describe(batch)
    text = "\n".join([f"**{message.title(_code_span)}**", *message.lines(_code_span)])
    if link := message.link():
        linked = f"{text}\n[{_LINK_TEXT}](<{link}>)"
        text = linked if len(linked.encode()) <= _MAX_DISCORD_BYTES else text
    no_pings_or_previews = {"allowed_mentions": {"parse": []}, "flags": _SUPPRESS_EMBEDS}
    return msgspec.json.encode({"content": text} | no_pings_or_previews)


def with_wait(url: str) -> str:
    """Adds `wait=true` to a Discord URL.

    Without it, Discord answers 204 even for a message that it does not save.
    """
    parts = urlsplit(url)
    query = [pair for pair in parts.query.split("&") if pair and not pair.startswith("wait=")]
    return parts._replace(query="&".join([*query, "wait=true"])).geturl()


def with_api_version(url: str) -> str:
    """Points a Discord webhook URL at API v10, if it names an old version or none.

    Discord serves a URL without a version as v6, whose Retry-After is in milliseconds.
    """
    parts = urlsplit(url)
    return parts._replace(path=_DISCORD_PATH.sub("/api/v10", parts.path, count=1)).geturl()


def is_refusal(body: bytes) -> bool:
    """Returns whether the body of a 2xx reply starts by saying that the message was refused."""
    return bool(_REFUSAL.match(body))


def pagerduty(routing_key: str, batch: Sequence[Event]) -> bytes:
    """Returns the body of a PagerDuty event.

    All alerts of a destination share one incident. A widespread failure has one of its own.
    """
    (event,) = batch
    message = Message(event.id, event.body)
    # The ids in `ref` come first, since those in the envelope may be redacted. An event that is
    # replayed from a disk buffer has only the envelope's.
    destination = event.ref.destination or destination_key(message.tenant, message.destination)
    about = "widespread" if message.is_widespread else destination
    incident = f"{message.field('deployment_id')}\n{about}".encode()
    call: dict[str, object] = {
        "routing_key": routing_key,
        "event_action": "resolve" if message.resolves else "trigger",
        "dedup_key": f"logmq-{blake2b(incident, digest_size=16).hexdigest()}",
    }
    if not message.resolves:
        is_critical = message.is_widespread or message.topic.endswith(".disabled")
        facts = message.facts()
        details = [
            f"{name.lower()} {facts[name]}" for name in ("Host", "Last reply") if name in facts
        ]
        call["client"] = "logmq"
        if link := message.link():
            call["links"] = [{"href": link, "text": _LINK_TEXT}]
        call["payload"] = {
            "summary": "; ".join([message.title(), *details]),
            "source": facts.get("Host") or facts.get("Destination") or "logmq",
            "severity": "critical" if is_critical else "error",
            "class": message.topic,
            "custom_details": facts | message.commands(),
        }
    return msgspec.json.encode(call)


def _code_span(text: str) -> str:
    """Wraps text in a code span, in which Slack and Discord read no markup.

    Only a backtick can end the span, so backticks in the text become apostrophes.
    """
    return f"`{text.replace('`', chr(39)) or ' '}`"
