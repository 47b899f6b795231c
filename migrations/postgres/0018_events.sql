ALTER TABLE runs ADD COLUMN events TEXT NOT NULL DEFAULT '[]';
ALTER TABLE runs ADD COLUMN cause_tick BIGINT;
CREATE INDEX runs_by_cause ON runs (workflow, cause_tick) WHERE cause_tick IS NOT NULL;

-- A row is deleted in the transaction that creates its run.
CREATE TABLE pending_events (
    number BIGINT PRIMARY KEY,
    workflow TEXT NOT NULL,
    event TEXT NOT NULL
);

-- The files, webhook deliveries and observed results that must not count a second time.
CREATE TABLE seen_events (
    workflow TEXT NOT NULL,
    digest TEXT NOT NULL,
    is_file BIGINT NOT NULL,
    seen_at BIGINT NOT NULL,
    PRIMARY KEY (workflow, digest)
);
CREATE INDEX seen_events_by_age ON seen_events (seen_at) WHERE is_file = 0;
