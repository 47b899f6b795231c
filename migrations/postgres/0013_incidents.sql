-- One root cause, and what people did about it.
CREATE TABLE incidents (
    id BIGINT PRIMARY KEY,
    kind TEXT NOT NULL,
    root TEXT NOT NULL,
    scheduled_at BIGINT,
    run BIGINT,
    owner TEXT,
    cause TEXT NOT NULL,
    cause_zh TEXT NOT NULL,
    delay BIGINT NOT NULL,
    began_at BIGINT NOT NULL,
    told_at BIGINT,
    acknowledged_at BIGINT,
    acknowledged_by TEXT,
    comments TEXT NOT NULL,
    mended_at BIGINT,
    mended_by TEXT,
    landed_at BIGINT,
    closed_at BIGINT
);
CREATE INDEX incidents_by_start ON incidents (began_at, id);
CREATE INDEX incidents_by_end ON incidents (closed_at);

-- The instances that an incident held up. They are named by tick, since a run may not exist yet.
CREATE TABLE held_up (
    incident BIGINT NOT NULL REFERENCES incidents (id) ON DELETE CASCADE,
    workflow TEXT NOT NULL,
    task TEXT NOT NULL,
    scheduled_at BIGINT NOT NULL,
    run BIGINT,
    owner TEXT,
    deadline BIGINT,
    is_cause BIGINT NOT NULL,
    warned_at BIGINT,
    withdrawn_at BIGINT,
    landed_at BIGINT,
    PRIMARY KEY (incident, workflow, task, scheduled_at)
);
CREATE INDEX held_up_by_instance ON held_up (workflow, task, scheduled_at);

-- Who last cleared or marked an instance that had failed or was running.
CREATE TABLE repairs (
    run BIGINT NOT NULL,
    task TEXT NOT NULL,
    made_at BIGINT NOT NULL,
    made_by TEXT NOT NULL,
    is_mark BIGINT NOT NULL,
    PRIMARY KEY (run, task)
);
CREATE INDEX repairs_by_age ON repairs (made_at);
