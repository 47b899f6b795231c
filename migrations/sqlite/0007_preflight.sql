-- What the checks ahead of a run compare with: one row of JSON, replaced when something changes.
CREATE TABLE preflight_memory (
    id BIGINT PRIMARY KEY,
    body TEXT NOT NULL
);
