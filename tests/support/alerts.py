"""Events as a sink gets them, without a broker."""

from pipeline.entry.parsing import entry_key, parse
from pipeline.events.routes import Route
from pipeline.events.routing import Router
from pipeline.flow.record import Record
from tests.support.entries import make, to_bytes

THRESHOLD = {"level": {"current": 5, "max": 10, "threshold": 50}}
DISABLED = {"disabled_at": 1000, "reason": "consecutive_failure"}
RECOVERED = {"recovered": True}
WIDESPREAD = {"failing": 31, "tenants": 40, "since": 1000, "enabled": 2}


def alert(verdict=THRESHOLD, *, url="https://me:pw@shop.example/path", redact=(), **attempt):
    """The first alert of the verdict; with none, the attempt's own event."""
    entry = make("att_1", **{"code": "503"} | attempt)
    entry["destination"]["config"] = {"url": url}
    entry = parse(to_bytes(entry), "1-0", 1, lax=True)
    router = Router([Route("s", redact=redact)], "eu-1")
    key = entry_key(entry.tenant_id, entry.attempt_id)
    return router.events_for(entry, key, Record(1, raised=verdict))[:2][-1]
