-- The scheduler's tables. Times are milliseconds since the Unix epoch, and flags are 0 or 1.

-- One row. Every write by the leader first updates it, which locks it and checks the epoch.
CREATE TABLE lease (
    epoch BIGINT NOT NULL,
    holder TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    -- The last ids given out, so that none is reused after retention.
    last_run BIGINT NOT NULL,
    last_attempt BIGINT NOT NULL,
    last_release BIGINT NOT NULL,
    last_backfill BIGINT NOT NULL
);
INSERT INTO lease VALUES (0, '', 0, 0, 0, 0, 0);

CREATE TABLE inbox (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    body TEXT NOT NULL
);

CREATE TABLE replies (
    id BIGINT PRIMARY KEY,
    body TEXT NOT NULL,
    written_at BIGINT NOT NULL
);

CREATE TABLE blobs (
    digest TEXT PRIMARY KEY,
    staged_at BIGINT NOT NULL,
    contents BYTEA NOT NULL
);

CREATE TABLE releases (
    id BIGINT PRIMARY KEY,
    draft BIGINT NOT NULL,
    digest TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    note TEXT NOT NULL,
    restores BIGINT,
    kept TEXT NOT NULL,
    problems TEXT NOT NULL
);

CREATE TABLE release_files (
    release BIGINT NOT NULL,
    path TEXT NOT NULL,
    digest TEXT NOT NULL,
    size BIGINT NOT NULL,
    executable BIGINT NOT NULL,
    PRIMARY KEY (release, path)
);
CREATE INDEX release_files_by_digest ON release_files (digest);

CREATE TABLE workflows (
    name TEXT PRIMARY KEY,
    first_published BIGINT NOT NULL,
    cursor BIGINT NOT NULL,
    cursor_ds TEXT,
    pruned_through BIGINT,
    paused_by TEXT
);

CREATE TABLE renames (
    release BIGINT NOT NULL,
    step BIGINT NOT NULL,
    old_workflow TEXT NOT NULL,
    old_task TEXT,
    new_workflow TEXT NOT NULL,
    new_task TEXT,
    PRIMARY KEY (release, step)
);

CREATE TABLE runs (
    id BIGINT PRIMARY KEY,
    workflow TEXT NOT NULL,
    tick BIGINT NOT NULL,
    period_start BIGINT NOT NULL,
    ds TEXT NOT NULL,
    origin TEXT NOT NULL,
    release BIGINT NOT NULL,
    params TEXT NOT NULL,
    backfill BIGINT,
    state TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    created_by TEXT,
    started_at BIGINT,
    ended_at BIGINT
);
CREATE INDEX runs_by_tick ON runs (workflow, tick);
CREATE INDEX runs_by_date ON runs (workflow, ds);
CREATE INDEX runs_by_end ON runs (ended_at);
CREATE INDEX runs_by_release ON runs (release);
CREATE INDEX runs_by_backfill ON runs (backfill) WHERE backfill IS NOT NULL;
CREATE UNIQUE INDEX a_tick_runs_once ON runs (workflow, tick)
    WHERE origin IN ('schedule', 'backfill');

CREATE TABLE instances (
    run BIGINT NOT NULL,
    task TEXT NOT NULL,
    position BIGINT NOT NULL,
    owner TEXT,
    upstream TEXT NOT NULL,
    pool TEXT,
    deadline BIGINT,
    state TEXT NOT NULL,
    attempts BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    not_before BIGINT,
    ended_at BIGINT,
    PRIMARY KEY (run, task)
);

CREATE TABLE attempts (
    id BIGINT PRIMARY KEY,
    run BIGINT NOT NULL,
    task TEXT NOT NULL,
    number BIGINT NOT NULL,
    release BIGINT NOT NULL,
    worker TEXT NOT NULL,
    status TEXT NOT NULL,
    stop TEXT,
    ready_at BIGINT NOT NULL,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    exit_code BIGINT,
    message TEXT,
    peak_memory BIGINT,
    cpu_time BIGINT,
    row_count BIGINT,
    outputs TEXT NOT NULL,
    features TEXT NOT NULL
);
CREATE INDEX attempts_by_instance ON attempts (run, task, number);
CREATE INDEX attempts_by_end ON attempts (ended_at);

CREATE TABLE logs (
    attempt BIGINT NOT NULL,
    start BIGINT NOT NULL,
    written_at BIGINT NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (attempt, start)
);
CREATE INDEX logs_by_age ON logs (written_at);

CREATE TABLE previews (
    attempt BIGINT PRIMARY KEY,
    written_at BIGINT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX previews_by_age ON previews (written_at);

CREATE TABLE boosts (
    workflow TEXT NOT NULL,
    task TEXT NOT NULL,
    until BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    PRIMARY KEY (workflow, task)
);

CREATE TABLE backfills (
    id BIGINT PRIMARY KEY,
    workflow TEXT NOT NULL,
    first_ds TEXT NOT NULL,
    last_ds TEXT NOT NULL,
    oldest_first BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    cancelled_at BIGINT
);

CREATE TABLE imported_attempts (
    workflow TEXT NOT NULL,
    task TEXT NOT NULL,
    run TEXT NOT NULL,
    scheduled_at BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    ready_at BIGINT,
    started_at BIGINT,
    ended_at BIGINT,
    timed BIGINT NOT NULL,
    status TEXT NOT NULL,
    upstream TEXT NOT NULL,
    pool TEXT,
    deadline BIGINT,
    features TEXT NOT NULL,
    peak_memory BIGINT,
    imported_at BIGINT NOT NULL,
    PRIMARY KEY (workflow, scheduled_at, run, task, attempt)
);
CREATE INDEX imported_attempts_by_age ON imported_attempts (imported_at);
