CREATE TABLE logmq_entries (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    time_us bigint NOT NULL,
    tenant_id text COLLATE "C" NOT NULL,
    destination_id text COLLATE "C" NOT NULL,
    event_id text COLLATE "C" NOT NULL,
    attempt_id text COLLATE "C" NOT NULL,
    failed boolean NOT NULL,
    -- jsonb would rewrite the bytes and refuse \u0000.
    event bytea NOT NULL,
    attempt bytea NOT NULL,
    UNIQUE (attempt_id, tenant_id)
)
-- Retention deletes steadily, so vacuum should not wait for a fifth of a large table.
WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX ON logmq_entries (time_us);
CREATE INDEX ON logmq_entries (time_us) WHERE failed;
CREATE INDEX ON logmq_entries (tenant_id, time_us);
CREATE INDEX ON logmq_entries (destination_id, time_us);
CREATE INDEX ON logmq_entries (event_id);
