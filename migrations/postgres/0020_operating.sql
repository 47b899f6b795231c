-- Who killed or marked the instance, and why, as JSON. A clear removes it.
ALTER TABLE instances ADD COLUMN intervention TEXT;

-- A run's duration leaves out the time between its end and a later clear or mark.
ALTER TABLE runs ADD COLUMN running_since BIGINT;
ALTER TABLE runs ADD COLUMN ran_for BIGINT;
UPDATE runs SET running_since = started_at
    WHERE ended_at IS NULL AND state = 'running' AND source IS NULL;

DROP INDEX runs_by_date;
CREATE INDEX runs_by_date ON runs (workflow, ds, tick);
CREATE INDEX runs_failed ON runs (workflow) WHERE state = 'failed';
CREATE INDEX runs_off_schedule ON runs (workflow, ds, period_start)
    WHERE origin IN ('hand', 'alone', 'event');

-- How a backfill's run had ended when a later backfill ran it again.
CREATE TABLE backfill_results (
    backfill BIGINT NOT NULL,
    run BIGINT NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (backfill, run)
);
CREATE INDEX backfill_results_by_run ON backfill_results (run);
