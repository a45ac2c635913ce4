CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    -- Counts up as rows are added. An index that starts with it is written only near its end,
    -- however large the table; a search probes each segment in turn.
    segment INTEGER NOT NULL,
    time_us INTEGER NOT NULL,
    tenant_id TEXT NOT NULL,
    destination_id TEXT NOT NULL,
    event_id TEXT NOT NULL,
    attempt_id TEXT NOT NULL,
    failed INTEGER NOT NULL,
    event BLOB NOT NULL,
    attempt BLOB NOT NULL
);
CREATE UNIQUE INDEX by_attempt ON entries (attempt_id, tenant_id);
CREATE INDEX by_status ON entries (failed, time_us);
CREATE INDEX by_tenant ON entries (segment, tenant_id, time_us, failed);
CREATE INDEX by_destination ON entries (segment, destination_id, time_us, failed);
CREATE INDEX by_event ON entries (segment, event_id);
