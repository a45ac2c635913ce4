CREATE TABLE IF NOT EXISTS logmq_entries (
    -- DateTime64 would hold only the years 1900 to 2299.
    time_us Int64 CODEC(Delta, ZSTD),
    -- This rises with each row that a node saves, and breaks ties in time.
    id UInt64 CODEC(Delta, ZSTD),
    tenant_id String,
    destination_id String,
    event_id String,
    attempt_id String,
    failed Bool,
    event String,
    attempt String,
    -- The next four repeat fields of the JSON, so that no question has to read that.
    code LowCardinality(String),
    topic LowCardinality(String),
    attempt_number UInt64,
    eligible_for_retry Bool,
    -- This is the CRC-32 of attempt_id, which is much quicker to scan.
    attempt_crc UInt32 CODEC(NONE),
    -- A merge keeps the copy with the highest precedence, which is the first.
    precedence UInt64 MATERIALIZED bitNot(id) CODEC(Delta, ZSTD),
    INDEX by_tenant tenant_id TYPE bloom_filter(0.01) GRANULARITY 8,
    INDEX by_destination destination_id TYPE bloom_filter(0.01) GRANULARITY 8,
    INDEX by_event event_id TYPE bloom_filter(0.001) GRANULARITY 8,
    INDEX by_attempt attempt_id TYPE bloom_filter(0.001) GRANULARITY 8
)
ENGINE = ReplacingMergeTree(precedence)
-- A partition is a week. Times before 2020 share one, as do those after 2070.
PARTITION BY intDiv(least(greatest(time_us, 1577836800000000), 3155760000000000), 604800000000)
PRIMARY KEY time_us
ORDER BY (time_us, attempt_id, tenant_id)
-- A page of scattered rows reads a granule for each, so the granules are small.
SETTINGS index_granularity = 1024, fsync_after_insert = 1, fsync_part_directory = 1,
    min_rows_to_fsync_after_merge = 1
COMMENT 'logmq schema 1'
