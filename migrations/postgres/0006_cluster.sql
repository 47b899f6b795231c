-- Workers, and what passes between them and the leader. Their times are by the database's clock.

-- Counts the leader's commits that change a run, so that other nodes know when to read again.
ALTER TABLE lease ADD COLUMN revision BIGINT NOT NULL DEFAULT 0;

CREATE TABLE workers (
    name TEXT PRIMARY KEY,
    -- Grows at each registration. What was assigned in an earlier session is lost.
    session BIGINT NOT NULL,
    host TEXT NOT NULL,
    folder TEXT NOT NULL,
    -- Tells this folder, since this boot, from any other.
    place TEXT NOT NULL,
    version TEXT NOT NULL,
    slots TEXT NOT NULL,
    least_memory BIGINT NOT NULL,
    state TEXT NOT NULL,
    drained_by TEXT,
    fault TEXT,
    fault_at BIGINT,
    heard_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    usage TEXT NOT NULL
);

-- One row for each attempt that a worker has been given, until the leader has recorded its end.
CREATE TABLE assignments (
    attempt BIGINT PRIMARY KEY,
    worker TEXT NOT NULL,
    session BIGINT NOT NULL,
    body TEXT NOT NULL
);

CREATE TABLE results (
    attempt BIGINT PRIMARY KEY,
    ended_at BIGINT NOT NULL,
    body TEXT NOT NULL
);

-- The memory to keep free for a task. Tasks that need little have no row.
CREATE TABLE peaks (
    workflow TEXT NOT NULL,
    task TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    noted_at BIGINT NOT NULL,
    PRIMARY KEY (workflow, task)
);

-- What only the leader finds out, as JSON, for the forecasts of the other nodes.
CREATE TABLE bulletins (
    subject TEXT PRIMARY KEY,
    body TEXT NOT NULL
);
