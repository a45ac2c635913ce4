"""Builds a made-up alert, for testing a sink."""

import secrets

import msgspec

from pipeline.alerts.verdict import KINDS
from pipeline.entry.parsing import entry_key, parse
from pipeline.entry.times import format_ms
from pipeline.events.routes import Route
from pipeline.events.routing import Router
from pipeline.flow.record import Progress, Record
from pipeline.flow.work import DeliveryTag, Event, Retry

_TENANT = "logmq-test"
_DESTINATION = "made-up"


def sample_alert(sink: Route, deployment_id: str, now_ms: int, *, recovered: bool) -> Event:
    """Returns an alert with a new id, redacted for the sink. The sink's filters are ignored."""
    id_ = f"test_{secrets.token_hex(6)}"
    time = format_ms(now_ms)
    status, code = ("success", "200") if recovered else ("failed", "503")
    attempt = {"destination_id": _DESTINATION, "status": status, "code": code, "time": time}
    entry = {
        "event": {"id": id_, "tenant_id": _TENANT, "topic": "logmq.test", "data": {}},
        "attempt": {"id": id_, "tenant_id": _TENANT, "event_id": id_} | attempt,
        "destination": {
            "id": _DESTINATION,
            "tenant_id": _TENANT,
            "type": "webhook",
            "config": {"url": "https://test.example/"},
        },
    }
    streak = {"current": 50, "max": 100, "threshold": 50}
    verdict = {"recovered": True} if recovered else {"level": streak}
    kind_bits = sum(kind.bit for kind in KINDS if kind.name in verdict)
    record = Record(now_ms, raised=dict(verdict), sinks={sink.name: Progress(kind_bits)})
    retry = Retry(
        DeliveryTag("", entry_key(_TENANT, id_), sink.name), msgspec.json.encode(entry), record
    )
    return Router([sink], deployment_id).events_to_retry(retry, parse(retry.body))[0]
