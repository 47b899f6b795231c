-- What an instance leaves for later attempts at its task, such as a watermark. A task's latest mark
-- outlives its run.
CREATE TABLE marks (
    -- Empty for a test run.
    workflow TEXT NOT NULL,
    task TEXT NOT NULL,
    tick BIGINT NOT NULL,
    run BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workflow, task, tick, run)
);
CREATE INDEX marks_by_run ON marks (run);
