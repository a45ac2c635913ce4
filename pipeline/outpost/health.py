"""The answer to a health probe, in the form that Outpost's log service gives."""

PATHS = ("/healthz", "/api/v1/healthz")


def health_body(*, is_healthy: bool, timestamp: str) -> dict[str, object]:
    status = "healthy" if is_healthy else "failed"
    workers = {"logmq-consumer": {"status": status}, "http-server": {"status": "healthy"}}
    return {"status": status, "timestamp": timestamp, "workers": workers}
