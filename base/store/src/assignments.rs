//! Attempts that the leader assigns to workers, and their results. PostgreSQL only.

use std::collections::{HashMap, HashSet};

use landfall_model::time::Moment;
use serde_json::{Value, json};
use sqlx::AnyConnection;

use crate::field::{from_json, to_json};
use crate::notify::channel_of;
use crate::{AttemptEnd, AttemptKey, NotifyTopic, Result, Session, Store, StoreError};

record! {
    /// An attempt assigned to a worker that has not reported a result yet.
    pub struct AssignedAttempt {
        pub attempt: AttemptKey,
        /// Distinguishes attempts that share an id after the database loses recent commits.
        /// Zero for the try of a [`Cleanup`](crate::Cleanup), which has no record of an attempt.
        pub started_at: Moment,
        pub is_stopped: bool,
        /// `None` if the worker has already fetched this assignment.
        pub body: Option<String>,
    }
}

impl Store {
    /// Returns a session's assignments in id order. `seen` works as a cursor because a single
    /// leader commits them in order.
    pub async fn assigned_attempts(
        &self,
        session: &Session,
        seen: AttemptKey,
    ) -> Result<Vec<AssignedAttempt>> {
        let text = "FROM (SELECT attempt, CASE WHEN attempt > $3 THEN body END AS body,
                                 coalesce((SELECT started_at FROM attempts WHERE id = attempt), 0)
                                     AS started_at,
                                 (SELECT count(stop) FROM attempts WHERE id = attempt) AS is_stopped
                          FROM assignments a WHERE worker = $1 AND session = $2
                           AND NOT EXISTS (SELECT 1 FROM results WHERE attempt = a.attempt)) given
                    ORDER BY attempt";
        sql!(text, session.worker, session.began, seen)
            .selecting::<AssignedAttempt>()
            .all(&self.writer)
            .await
    }

    /// Stores results for the leader, idempotently. The worker's clock (`now`) is used only to
    /// compute their age. `starts` holds each assignment's start time.
    pub async fn report(
        &self,
        ends: &[(AttemptKey, AttemptEnd)],
        starts: &HashMap<AttemptKey, Moment>,
        now: Moment,
    ) -> Result<()> {
        let row = |(attempt, end): &(AttemptKey, AttemptEnd)| {
            let (start, age) = (starts.get(attempt).map(|start| start.0), (now - end.at).0);
            json!({"attempt": attempt, "start": start, "age": age, "body": to_json(end)})
        };
        let text = format!(
            "WITH added AS (
                 INSERT INTO results (attempt, ended_at, body)
                 SELECT attempt, {} - age, body
                 FROM json_to_recordset(CAST($1 AS JSON))
                      AS r (attempt BIGINT, start BIGINT, age BIGINT, body TEXT)
                 WHERE start = coalesce((SELECT started_at FROM attempts WHERE id = r.attempt),
                                        (SELECT 0 FROM cleanups WHERE id = r.attempt))
                 ON CONFLICT DO NOTHING)
             SELECT {}",
            self.clock(),
            NotifyTopic::Results.notify_sql()
        );
        sql!(text, ends.iter().map(row).collect::<Value>()).run(&self.writer).await.map(drop)
    }

    /// Returns pending results, oldest first, with times relative to the caller's clock (`now`).
    pub async fn results(&self, now: Moment) -> Result<Vec<(AttemptKey, AttemptEnd)>> {
        let clock = self.clock();
        let text =
            format!("SELECT attempt, {clock} - ended_at, body FROM results ORDER BY ended_at");
        let rows: Vec<(_, i64, String)> = sql!(text).all(&self.reader).await?;
        let end = |age: i64, body| {
            from_json(body).map(|end| AttemptEnd { at: Moment(now.0 - age), ..end })
        };
        rows.into_iter().map(|(attempt, age, body)| Ok((attempt, end(age, body)?))).collect()
    }

    /// Returns attempts that will never get a result because their worker's session ended.
    pub async fn orphans(&self) -> Result<Vec<(AttemptKey, String)>> {
        let text = "SELECT attempt, worker FROM assignments a
                    WHERE NOT EXISTS (SELECT 1 FROM results WHERE attempt = a.attempt)
                      AND NOT EXISTS (SELECT 1 FROM workers
                                      WHERE name = a.worker AND session = a.session
                                        AND state IN ('active', 'stopping'))";
        sql!(text).all(&self.reader).await
    }

    pub async fn assigned(&self) -> Result<HashSet<AttemptKey>> {
        let rows = sql!("SELECT attempt FROM assignments").all(&self.reader).await?;
        Ok(rows.into_iter().map(|(attempt,)| attempt).collect())
    }
}

/// Assigns attempts. Locks the worker's row, so that it cannot shut down without seeing them.
pub(crate) async fn assign(
    connection: &mut AnyConnection,
    session: &Session,
    bodies: &[(AttemptKey, String)],
) -> Result<u64> {
    let text = "WITH taker AS (
                    SELECT name, session FROM workers
                    WHERE name = $1 AND session = $2 AND state = 'active' AND drained_by IS NULL
                    FOR SHARE),
                added AS (
                    INSERT INTO assignments (attempt, worker, session, body)
                    SELECT attempt, name, session, body
                    FROM taker, json_to_recordset(CAST($3 AS JSON)) AS r (attempt BIGINT, body TEXT))
                SELECT CAST(pg_notify($4, '') AS TEXT) FROM taker";
    let rows: Value =
        bodies.iter().map(|(id, body)| json!({"attempt": id, "body": body})).collect();
    let insert = sql!(text, session.worker, session.began, rows, channel_of(&session.worker));
    match insert.run(connection).await? {
        0 => Err(StoreError::Withdrawn),
        count => Ok(count),
    }
}

pub(crate) async fn notify_worker(connection: &mut AnyConnection, worker: &str) -> Result<u64> {
    sql!("SELECT CAST(pg_notify($1, '') AS TEXT)", channel_of(worker)).run(connection).await
}

pub(crate) async fn close(connection: &mut AnyConnection, attempts: &[AttemptKey]) -> Result<u64> {
    let text = "WITH read AS (DELETE FROM results WHERE attempt = ANY (CAST($1 AS BIGINT[])))
                DELETE FROM assignments WHERE attempt = ANY (CAST($1 AS BIGINT[]))";
    let ids: Vec<String> = attempts.iter().map(AttemptKey::to_string).collect();
    sql!(text, format!("{{{}}}", ids.join(","))).run(connection).await
}
