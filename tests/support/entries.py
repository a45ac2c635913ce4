import hashlib
import json
from datetime import UTC, datetime, timedelta

CREDENTIAL = "s3cr3t-of-the-destination"
YESTERDAY = datetime.now(UTC).replace(microsecond=0) - timedelta(days=1)
YESTERDAY_MS = int(YESTERDAY.timestamp()) * 1000


def make(name, status="failed", *, to="des", tenant="acme", ms=0, data=None, event=None, **attempt):
    """The attempt `name`, made `ms` after YESTERDAY. Other keywords are fields of the attempt."""
    time = (YESTERDAY + timedelta(milliseconds=ms)).isoformat()
    fields = {"id": str(name), "tenant_id": tenant, "destination_id": to, "status": status}
    return {
        "event": {"id": event or f"e-{name}", "eligible_for_retry": True, "data": data},
        "attempt": fields | {"time": time} | attempt,
        "destination": {"id": to, "type": "webhook", "credentials": {"secret": CREDENTIAL}},
    }


def successes(count, start=0):
    return [make(n, "success", to=f"des-{n % 37}", ms=n) for n in range(start, start + count)]


def rounds(pattern, tenants, first=0):
    """One attempt of each tenant for each S or F in the pattern. Rounds are ten seconds apart."""
    statuses = enumerate(("failed" if letter == "F" else "success" for letter in pattern), first)
    return [
        make(f"{number}-{t}", status, tenant=f"t{t}", ms=number * 10_000 + t)
        for number, status in statuses
        for t in range(tenants)
    ]


def names(count, start=0):
    return {str(n) for n in range(start, start + count)}


def to_bytes(entry):
    return entry if isinstance(entry, bytes) else json.dumps(entry).encode()


def ndjson(entries):
    return b"".join(to_bytes(entry) + b"\n" for entry in entries)


def realistic(count, start=0):
    """Bodies of about 1 KB with random ids, for 2,000 destinations. One in eleven failed."""
    template = make("att_@A", "@S", to="des_@D", tenant="tenant_@T", event="evt_@A", time="@W")
    template["event"] |= {"topic": "invoice.sent", "data": {"n": "@N", "text": "lorem " * 70}}
    template["attempt"] |= {"code": "200", "attempt_number": 1, "response_data": {"body": "ok"}}
    template["destination"] |= {"config": {"url": "https://example.com/hooks"}, "topics": ["*"]}
    text = json.dumps(template, separators=(",", ":")).replace("{", "{{").replace("}", "}}")
    for index, placeholder in enumerate("ASDTWN"):
        text = text.replace(f"@{placeholder}", f"{{{index}}}")
    for n in range(start, start + count):
        key = hashlib.blake2b(str(n).encode(), digest_size=18).hexdigest()
        status = "success" if n % 11 else "failed"
        when = YESTERDAY + timedelta(milliseconds=n)
        to = int(key[:6], 16) % 2000
        yield text.format(key, status, to, to % 200, when.isoformat(), n).encode()
