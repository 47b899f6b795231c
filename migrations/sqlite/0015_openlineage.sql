-- What OpenLineage events have said about each of their runs.
CREATE TABLE job_runs (
    id TEXT PRIMARY KEY,
    parent TEXT,
    -- Set if it is a workflow's run: that workflow, the run's `external_id`, and when it was due.
    workflow TEXT,
    run TEXT,
    due_at BIGINT,
    heard_at BIGINT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX job_runs_by_parent ON job_runs (parent) WHERE parent IS NOT NULL;
CREATE INDEX job_runs_by_run ON job_runs (run) WHERE run IS NOT NULL;
CREATE INDEX job_runs_by_workflow ON job_runs (workflow, due_at) WHERE workflow IS NOT NULL;
CREATE INDEX job_runs_by_age ON job_runs (heard_at);

-- Starts and ends of Landfall's own runs and attempts that are still to be sent as events.
CREATE TABLE lineage_outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run BIGINT NOT NULL,
    -- Null for the run itself.
    task TEXT,
    number BIGINT NOT NULL,
    status TEXT NOT NULL,
    at BIGINT NOT NULL,
    row_count BIGINT
);
