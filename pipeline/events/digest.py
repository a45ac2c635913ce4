"""Describes many alerts for a person, in one message."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import blake2b

from pipeline.common.hints import console_link, hint
from pipeline.entry.parsing import SEPARATOR
from pipeline.events.envelope import time_of, topic_of_id
from pipeline.events.messages import Message, Quote, pasteable
from pipeline.flow.work import Event

_MAX_NAMED = 5
# With the counts and the command, this keeps a digest within Discord's 2,000 bytes.
_MAX_NAMED_BYTES = 1000


class Digest:
    def __init__(self, events: Sequence[Event]) -> None:
        self._events = events

    def title(self, quote: Quote = str) -> str:
        count = len({event.ref.destination for event in self._events})
        destinations = f"{count:,} destinations" if count > 1 else "one destination"
        return f"{len(self._events):,} more alerts, about {destinations}"

    def lines(self, quote: Quote = str) -> list[str]:
        topics = Counter(topic_of_id(event.id) or "" for event in self._events)
        counts = [f"{count:,} {topic.rpartition('.')[2]}" for topic, count in topics.most_common()]
        lines = [f"By kind: {', '.join(counts)}", *self._named(quote)]
        deployment = _message_of(self._events[0]).facts().get("Deployment")
        details = {"Deployment": deployment} if deployment else {}
        details |= pasteable({"See them all": self._command()})
        return lines + [f"{name}: {quote(text)}" for name, text in details.items()]

    def link(self) -> str:
        since = self._since()
        return console_link("/alerts", since=since) if since else console_link("/alerts")

    def _named(self, quote: Quote) -> list[str]:
        """Names the first few destinations, each with the latest that is known of it."""
        latest = {event.ref.destination: event for event in self._events}
        lines = []
        size = 0
        for event in _across_tenants(latest.values())[:_MAX_NAMED]:
            title = _message_of(event).title(quote)
            size += len(title.encode())
            if size > _MAX_NAMED_BYTES:
                break
            lines.append(title)
        if unnamed := len(latest) - len(lines):
            lines.append(f"and {unnamed:,} more")
        return lines

    def _command(self) -> str:
        since = self._since()
        return hint(f"alerts --since={shlex.quote(since)}" if since else "alerts")

    def _since(self) -> str:
        """Returns the time of the oldest alert, or "" if that is redacted."""
        since = min(time_of(event.body) for event in self._events)
        return since if since[:1].isdigit() else ""


def describe(batch: Sequence[Event]) -> Message | Digest:
    """Returns the message for a batch, which has several events only if it is a digest."""
    return _message_of(batch[0]) if len(batch) == 1 else Digest(batch)


def message_id(batch: Sequence[Event]) -> str:
    """Returns an id that is the same whenever the same events are sent together."""
    if len(batch) == 1:
        return batch[0].id
    ids = " ".join(sorted(event.id for event in batch))
    return f"digest_{blake2b(ids.encode(), digest_size=16).hexdigest()}"


def _across_tenants(events: Iterable[Event]) -> list[Event]:
    """Puts each tenant's first event before any second one, so that a storm hides no one else."""
    seen = Counter[str]()

    def rank(event: Event) -> int:
        tenant_id = event.ref.destination.partition(SEPARATOR)[0]
        seen[tenant_id] += 1
        return seen[tenant_id]

    return sorted(events, key=rank)


def _message_of(event: Event) -> Message:
    return Message(event.id, event.body)
