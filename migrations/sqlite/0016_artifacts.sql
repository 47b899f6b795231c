CREATE TABLE artifacts (
    attempt BIGINT NOT NULL,
    name TEXT NOT NULL,
    written_at BIGINT NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (attempt, name)
);
CREATE INDEX artifacts_by_age ON artifacts (written_at);
