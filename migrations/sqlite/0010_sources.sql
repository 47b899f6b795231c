-- Other schedulers, whose runs are recorded in the ordinary tables.

ALTER TABLE runs ADD COLUMN source TEXT;
ALTER TABLE runs ADD COLUMN external_id TEXT;
CREATE UNIQUE INDEX runs_by_external_id ON runs (workflow, external_id, source)
    WHERE external_id IS NOT NULL;

CREATE TABLE sources (
    name TEXT PRIMARY KEY,
    -- Its workflows and pools, as JSON, and how often they have changed.
    structure TEXT NOT NULL DEFAULT '{}',
    revision BIGINT NOT NULL DEFAULT 0,
    heard_at BIGINT,
    problem TEXT,
    -- By the source's own clock: what changed before this has been read.
    read_until BIGINT,
    backdated_at BIGINT
);
