-- One row for each failed attempt whose log has been read, even if no rule matched.
CREATE TABLE diagnoses (
    attempt BIGINT PRIMARY KEY,
    written_at BIGINT NOT NULL,
    rule TEXT,
    summary TEXT,
    remedy TEXT,
    excerpt TEXT NOT NULL
);
CREATE INDEX diagnoses_by_age ON diagnoses (written_at);

-- The first line of an attempt's log that matched a rule which raises an alert.
CREATE TABLE log_matches (
    attempt BIGINT NOT NULL,
    rule TEXT NOT NULL,
    written_at BIGINT NOT NULL,
    line TEXT NOT NULL,
    PRIMARY KEY (attempt, rule)
);
CREATE INDEX log_matches_by_age ON log_matches (written_at);

-- So that looking for what is wrong costs in proportion to what is wrong.
CREATE INDEX instances_set_back ON instances (ended_at)
    WHERE state IN ('blocked', 'cancelled', 'failed');
CREATE INDEX attempts_unsuccessful ON attempts (ended_at)
    WHERE status IN ('failed', 'timed_out', 'lost');
CREATE INDEX runs_by_creation ON runs (created_at);
