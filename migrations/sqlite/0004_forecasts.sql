-- Rows of past forecasts. `task` is empty for a run's end, and `run` for a tick that had not come.
CREATE TABLE forecasts (
    workflow TEXT NOT NULL,
    scheduled_at BIGINT NOT NULL,
    run TEXT NOT NULL,
    task TEXT NOT NULL,
    as_of BIGINT NOT NULL,
    start_p50 BIGINT,
    end_p10 BIGINT,
    end_p50 BIGINT,
    end_p90 BIGINT,
    duration_p10 DOUBLE PRECISION,
    duration_p50 DOUBLE PRECISION,
    duration_p90 DOUBLE PRECISION,
    failure_probability DOUBLE PRECISION,
    deadline BIGINT,
    on_time_probability DOUBLE PRECISION,
    priority BIGINT,
    PRIMARY KEY (workflow, scheduled_at, task, run, as_of)
) WITHOUT ROWID;
CREATE INDEX forecasts_by_age ON forecasts (as_of);

CREATE TABLE sla_outcomes (
    run BIGINT NOT NULL,
    task TEXT NOT NULL,
    workflow TEXT NOT NULL,
    owner TEXT,
    scheduled_at BIGINT NOT NULL,
    deadline BIGINT NOT NULL,
    landed_at BIGINT,
    PRIMARY KEY (run, task)
) WITHOUT ROWID;
CREATE INDEX sla_outcomes_by_deadline ON sla_outcomes (deadline, run, task);

CREATE INDEX instances_by_deadline ON instances (deadline) WHERE deadline IS NOT NULL;
