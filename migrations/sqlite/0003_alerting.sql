-- Alerts, what people have muted, and the outbox.

CREATE TABLE alerts (
    id TEXT PRIMARY KEY,
    labels TEXT NOT NULL,
    annotations TEXT NOT NULL,
    since BIGINT NOT NULL,
    ended_at BIGINT,
    -- It fires, or someone has yet to hear of its end.
    is_open BIGINT NOT NULL,
    -- Who has been told what, as JSON.
    routing TEXT NOT NULL
);
CREATE INDEX alerts_open ON alerts (is_open, ended_at, since, id);
CREATE INDEX alerts_by_age ON alerts (since, id);

CREATE TABLE acknowledgements (
    alert TEXT PRIMARY KEY REFERENCES alerts (id) ON DELETE CASCADE,
    made_at BIGINT NOT NULL,
    made_by TEXT NOT NULL,
    comment TEXT NOT NULL
);

CREATE TABLE silences (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    matchers TEXT NOT NULL,
    starts_at BIGINT NOT NULL,
    ends_at BIGINT NOT NULL,
    made_by TEXT NOT NULL,
    comment TEXT NOT NULL
);
CREATE INDEX silences_by_end ON silences (ends_at);

CREATE TABLE deliveries (
    id BIGINT PRIMARY KEY,
    dedup_key TEXT NOT NULL,
    recipient TEXT NOT NULL,
    channel TEXT NOT NULL,
    made_at BIGINT NOT NULL,
    status TEXT NOT NULL,
    tries BIGINT NOT NULL,
    due_at BIGINT NOT NULL,
    error TEXT,
    fell_back BIGINT NOT NULL,
    message TEXT NOT NULL
);
CREATE INDEX deliveries_by_key ON deliveries (dedup_key);
CREATE INDEX deliveries_by_status ON deliveries (status, due_at);

CREATE TABLE delivery_tries (
    delivery BIGINT NOT NULL REFERENCES deliveries (id) ON DELETE CASCADE,
    number BIGINT NOT NULL,
    destination TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    error TEXT,
    PRIMARY KEY (delivery, number)
);
CREATE INDEX delivery_tries_by_age ON delivery_tries (started_at);

CREATE TABLE sent_reports (
    report_key TEXT PRIMARY KEY,
    sent_at BIGINT NOT NULL
);

-- One row, made on first use: the key that signs links in messages.
CREATE TABLE link_keys (
    id BIGINT PRIMARY KEY,
    secret TEXT NOT NULL
);
