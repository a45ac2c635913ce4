"""What Slack, Discord and PagerDuty take in place of the envelope, and how they refuse it."""

import html
import re
from hashlib import blake2b
from urllib.parse import urlsplit

import msgspec

from pipeline.entry.parsing import destination_key
from pipeline.events.messages import RECOVERED, Message
from pipeline.flow.work import Event

PAGERDUTY_URL = "https://events.pagerduty.com/v2/enqueue"
_NO_EMBEDS = 1 << 2
_DISCORD_PATH = re.compile(r"/api(?:/v[0-7])?(?=/webhooks/\d+/)")
_REFUSAL = re.compile(
    rb"""\s*(?:
        \{.*?"ok"\s*:\s*false                                   # Slack's API
      | [a-z]+(?:_[a-z]+)+\s*\Z                                 # Slack's webhooks: no_service
      | \{.*?"status"\s*:\s*"(?:invalid|throttle|error|fail)    # PagerDuty
      | <!doctype\s+html | <html                                # a page, and no webhook at all
    )""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)


def slack(event: Event) -> bytes:
    """Slack reads markup only between < and >, and with `parse` off it links no bare URL."""
    message = Message(event.id, event.body)
    text = "\n".join([f"*{message.title(_code)}*", *message.lines(_code)])
    quiet = {"parse": "none", "unfurl_links": False, "unfurl_media": False}
    return msgspec.json.encode({"text": html.escape(text, quote=False)} | quiet)


def discord(event: Event) -> bytes:
    message = Message(event.id, event.body)
    text = "\n".join([f"**{message.title(_code)}**", *message.lines(_code)])
    quiet = {"allowed_mentions": {"parse": []}, "flags": _NO_EMBEDS}
    return msgspec.json.encode({"content": text} | quiet)


def confirmed(url: str) -> str:
    """Without `wait`, Discord answers 204 even for a message that it does not save."""
    parts = urlsplit(url)
    query = [pair for pair in parts.query.split("&") if pair and not pair.startswith("wait=")]
    return parts._replace(query="&".join([*query, "wait=true"])).geturl()


def versioned(url: str) -> str:
    """Discord serves a URL without a version as v6, whose Retry-After is in milliseconds."""
    parts = urlsplit(url)
    return parts._replace(path=_DISCORD_PATH.sub("/api/v10", parts.path, count=1)).geturl()


def is_refusal(body: bytes) -> bool:
    """Whether the start of a 2xx reply's body says that the message was not taken."""
    return bool(_REFUSAL.match(body))


def pagerduty(routing_key: str, event: Event) -> bytes:
    """One incident for each destination."""
    message = Message(event.id, event.body)
    # The envelope's ids may be redacted. A replay from a buffer has no others.
    destination = event.ref.destination or destination_key(message.tenant, message.destination)
    incident = f"{message.field('deployment_id')}\n{destination}".encode()
    call: dict[str, object] = {
        "routing_key": routing_key,
        "event_action": "resolve" if message.topic == RECOVERED else "trigger",
        "dedup_key": f"logmq-{blake2b(incident, digest_size=16).hexdigest()}",
    }
    if message.topic != RECOVERED:
        facts = message.facts()
        where = [
            f"{name.lower()} {facts[name]}" for name in ("Host", "Last reply") if name in facts
        ]
        call["client"] = "logmq"
        call["payload"] = {
            "summary": "; ".join([message.title(), *where]),
            "source": facts.get("Host") or facts.get("Destination") or "logmq",
            "severity": "critical" if message.topic.endswith(".disabled") else "error",
            "class": message.topic,
            "custom_details": facts | message.commands(),
        }
    return msgspec.json.encode(call)


def _code(text: str) -> str:
    """Neither service reads markup in a code span, and only a backtick ends one."""
    return f"`{text.replace('`', chr(39)) or ' '}`"
