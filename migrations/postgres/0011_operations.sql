-- NULL where a run's period ends at its tick, as every scheduled run's does.
ALTER TABLE runs ADD COLUMN period_end BIGINT;

CREATE INDEX runs_passed_over ON runs (created_at) WHERE state = 'passed_over';

-- Instances that a clear or a backfill has put in order, across one that is not run again.
CREATE TABLE rerun_edges (
    run BIGINT NOT NULL,
    task TEXT NOT NULL,
    upstream_run BIGINT NOT NULL,
    upstream_task TEXT NOT NULL,
    blocks BIGINT NOT NULL
);
CREATE INDEX rerun_edges_by_run ON rerun_edges (run);

-- What each run of a backfill was before, as JSON, until that run begins.
CREATE TABLE backfill_undos (
    run BIGINT PRIMARY KEY,
    backfill BIGINT NOT NULL,
    earlier TEXT NOT NULL
);
CREATE INDEX backfill_undos_by_backfill ON backfill_undos (backfill);

-- The last preview that each user was given of a clear or a backfill.
CREATE TABLE dry_runs (
    -- A digest of the user's name and what they asked for.
    request TEXT PRIMARY KEY,
    preview TEXT NOT NULL,
    written_at BIGINT NOT NULL
);
