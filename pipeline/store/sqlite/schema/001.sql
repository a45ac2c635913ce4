CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    -- Counts up as rows are added. An index that starts with it is written only near its end,
    -- however large the table; a search probes each segment in turn.
    segment INTEGER NOT NULL,
    -- Of the attempt id and tenant; see fingerprint() in ../table.py.
    fingerprint INTEGER NOT NULL,
    time_us INTEGER NOT NULL,
    tenant_id TEXT NOT NULL,
    destination_id TEXT NOT NULL,
    event_id TEXT NOT NULL,
    attempt_id TEXT NOT NULL,
    failed INTEGER NOT NULL,
    event BLOB NOT NULL,
    attempt BLOB NOT NULL
);
CREATE INDEX by_status ON entries (failed, time_us);
CREATE INDEX by_tenant ON entries (segment, tenant_id, time_us, failed);
CREATE INDEX by_destination ON entries (segment, destination_id, time_us, failed);
CREATE INDEX by_event ON entries (segment, event_id);

-- The index of attempts must span the whole table, and random keys would rewrite one of its pages
-- for each row. So new keys gather in a small table, and move to the large one many at a time.
CREATE TABLE new_attempts (
    fingerprint INTEGER, entry INTEGER, PRIMARY KEY (fingerprint, entry)
) WITHOUT ROWID;
CREATE TABLE old_attempts (
    fingerprint INTEGER, entry INTEGER, PRIMARY KEY (fingerprint, entry)
) WITHOUT ROWID;
CREATE TRIGGER forget_new AFTER DELETE ON entries BEGIN
    DELETE FROM new_attempts WHERE fingerprint = old.fingerprint AND entry = old.id; END;
CREATE TRIGGER forget_old AFTER DELETE ON entries BEGIN
    DELETE FROM old_attempts WHERE fingerprint = old.fingerprint AND entry = old.id; END;
