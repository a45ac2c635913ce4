"""Made-up entries."""

import uuid
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec


def attempt(tenant: str, destination: str, *, failed: bool) -> bytes:
    key = uuid.uuid4()
    time = datetime.now(UTC)
    event = {"id": f"evt_{key}", "tenant_id": tenant, "topic": "order.paid", "time": time}
    return msgspec.json.encode(
        {
            "event": event | {"data": {"order": key.int % 10**6, "note": "lorem ipsum " * 30}},
            "attempt": {
                "id": f"att_{key}",
                "tenant_id": tenant,
                "event_id": event["id"],
                "destination_id": destination,
                "status": "failed" if failed else "success",
                "code": "503" if failed else "200",
                "time": time,
            },
            "destination": {
                "id": destination,
                "tenant_id": tenant,
                "type": "webhook",
                "config": {"url": f"https://{tenant}.example/hook"},
                "credentials": {"secret": "never leaves the broker"},
            },
        }
    )


def healthy(count: int) -> Iterator[bytes]:
    """Yields attempts to 500 destinations, none of which fails twice in a row."""
    for n in range(count):
        yield attempt(f"tenant-{n % 50}", f"des_{n % 500}", failed=n % 13 == 0)
