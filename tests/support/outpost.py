"""What Outpost's other services set up for its log service, without Outpost itself."""

import json
from datetime import timedelta

import psycopg

from tests.support.entries import CREDENTIAL, YESTERDAY

_SHARED = """
    time timestamptz NOT NULL, id text NOT NULL, PRIMARY KEY (time, id),
    tenant_id text NOT NULL, topic text NOT NULL, eligible_for_retry boolean NOT NULL
"""
# The columns and keys of its migration 10. tests/outpost/ compares the rows with a real one's.
TABLES = f"""
    CREATE TABLE schema_migrations (version bigint, dirty boolean);
    INSERT INTO schema_migrations VALUES (10, false);
    CREATE TABLE events (
        {_SHARED}, data text NOT NULL, metadata jsonb NOT NULL,
        matched_destination_ids text[] NOT NULL
    ) PARTITION BY RANGE (time);
    CREATE TABLE attempts (
        {_SHARED}, event_id text NOT NULL, destination_id text NOT NULL,
        destination_type text NOT NULL, status text NOT NULL, attempt_number integer NOT NULL,
        manual boolean NOT NULL, code text, response_data text, event_time timestamptz NOT NULL,
        event_data text NOT NULL, event_metadata jsonb NOT NULL
    ) PARTITION BY RANGE (time);
    CREATE TABLE events_default PARTITION OF events DEFAULT;
    CREATE TABLE attempts_default PARTITION OF attempts DEFAULT;
    CREATE INDEX ON attempts (tenant_id, time DESC, id DESC);
    CREATE INDEX ON attempts (event_id, time DESC, id DESC);
    CREATE INDEX ON attempts (id);
    CREATE INDEX ON events (id);
"""


def make_tables(postgres):
    run_sql(url := postgres.new_database(), TABLES)
    return url


def run_sql(url, statement):
    with psycopg.connect(url, autocommit=True, row_factory=psycopg.rows.dict_row) as db:
        found = db.execute(statement)
        return found.fetchall() if found.description else None


def published(name, status="failed", *, to="des", tenant="acme", ms=0, data=None, **attempt):
    """An entry with every field that Outpost gives one."""
    time = (YESTERDAY + timedelta(milliseconds=ms)).isoformat()
    event_id = attempt.pop("event", f"e-{name}")
    event = {"id": event_id, "tenant_id": tenant, "destination_id": "", "topic": "invoice.sent"}
    event |= {"matched_destination_ids": [to], "eligible_for_retry": True, "time": time}
    usual = {"id": str(name), "tenant_id": tenant, "event_id": event_id, "destination_id": to}
    usual |= {"destination_type": "webhook", "attempt_number": 1, "manual": False}
    usual |= {"status": status, "time": time, "code": "500", "response_data": {"status": 500}}
    destination = {"id": to, "tenant_id": tenant, "type": "webhook", "topics": ["*"]}
    destination |= {"config": {"url": "https://shop.example/in"}}
    destination |= {"credentials": {"secret": CREDENTIAL}, "disabled_at": None}
    return {
        "event": event | {"metadata": None, "data": data or {"n": name}},
        "attempt": usual | attempt,
        "destination": destination | dict.fromkeys(("created_at", "updated_at"), time),
    }


class DestinationKeys:
    def __init__(self, client, tenant="acme", to="des", prefix=""):
        self._client = client
        self._id = to
        self.summaries = f"{prefix}tenant:{{{tenant}}}:destinations"
        self.record = f"{self.summaries[:-1]}:{to}"
        self.streak = f"{prefix}alert:{tenant}:{to}:cf"

    def create(self):
        self._client.hset(self.record, mapping={"id": self._id, "credentials": b"\xff\0"})
        self.set_disabled_at(None)
        return self

    def set_disabled_at(self, disabled_at):
        """As its API does."""
        summary = {"id": self._id, "disabled": bool(disabled_at)}
        self._client.hset(self.summaries, self._id, json.dumps(summary))
        self._client.hdel(self.record, "disabled_at")
        if disabled_at:
            self._client.hset(self.record, "disabled_at", disabled_at)

    @property
    def is_disabled(self):
        summary = json.loads(self._client.hget(self.summaries, self._id))
        assert summary["disabled"] == self._client.hexists(self.record, "disabled_at")
        return summary["disabled"]
