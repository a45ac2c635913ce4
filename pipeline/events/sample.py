"""A made-up alert, for trying a sink."""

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
    """As the sink would get it, whatever its filters say. Each has a new id."""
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
    level = {"current": 50, "max": 100, "threshold": 50}
    verdict = {"recovered": True} if recovered else {"level": level}
    owed = sum(kind.bit for kind in KINDS if kind.name in verdict)
    record = Record(now_ms, raised=dict(verdict), sinks={sink.name: Progress(owed)})
    retry = Retry(
        DeliveryTag("", entry_key(_TENANT, id_), sink.name), msgspec.json.encode(entry), record
    )
    return Router([sink], deployment_id).retry(retry, parse(retry.body))[0]
