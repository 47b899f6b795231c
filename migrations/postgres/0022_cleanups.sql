-- Remote work that a stopped attempt may have left running, until a worker has ended it.
CREATE TABLE cleanups (
    id BIGINT PRIMARY KEY,
    -- The stopped attempt, whose log gets what each try prints.
    attempt BIGINT,
    queue TEXT NOT NULL,
    body TEXT NOT NULL,
    tries BIGINT NOT NULL,
    due_at BIGINT
);
