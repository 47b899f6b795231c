-- Requests for a change that carried an Idempotency-Key, so that a repeat is answered and not applied.

CREATE TABLE idempotency_keys (
    -- A digest of the caller and the key.
    id TEXT PRIMARY KEY,
    -- A digest of the method, the path and the body.
    request TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    -- Both are NULL until the request has been answered. The reply is encrypted.
    status BIGINT,
    reply BYTEA
);
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (created_at);

-- Paths from the project's folder that a release has named as secrets. No later release takes them.
CREATE TABLE secret_files (
    path TEXT PRIMARY KEY
);
