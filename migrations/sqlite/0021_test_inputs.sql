-- What a test run is given in place of its upstream tasks, and what its task's `if` came to.
CREATE TABLE test_inputs (
    run BIGINT PRIMARY KEY,
    outputs TEXT NOT NULL,
    condition_text TEXT,
    is_condition_met BIGINT
);
