ALTER TABLE imported_attempts ADD COLUMN row_count BIGINT;
CREATE INDEX imported_row_counts ON imported_attempts (workflow, task, scheduled_at)
    WHERE row_count IS NOT NULL;

CREATE TABLE volume_anomalies (
    attempt INTEGER PRIMARY KEY,
    written_at BIGINT NOT NULL,
    row_count BIGINT NOT NULL,
    least_rows BIGINT NOT NULL,
    usual_rows BIGINT NOT NULL,
    most_rows BIGINT NOT NULL
);
CREATE INDEX volume_anomalies_by_age ON volume_anomalies (written_at);
