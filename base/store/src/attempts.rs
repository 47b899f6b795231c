//! Attempts: each execution of an instance, with its resource usage and outputs.

use std::collections::BTreeMap;

use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::statement::insert;
use crate::{AttemptKey, ReleaseKey, Result, RunKey, Store};

/// Small values that an attempt passes to downstream tasks.
pub type Outputs = BTreeMap<String, String>;

record! {
    pub struct Attempt {
        pub id: AttemptKey,
        pub run: RunKey,
        pub task: String,
        /// Starts at 1.
        pub number: u32,
        pub release: ReleaseKey,
        pub worker: String,
        pub status: AttemptStatus,
        /// Why a stop was requested. The attempt holds its slots until it exits.
        pub stop: Option<Stop>,
        /// When the dependencies were met and any delay had passed.
        pub ready_at: Moment,
        pub started_at: Moment,
        pub ended_at: Option<Moment>,
        pub exit_code: Option<i32>,
        /// The reason for a failure, or a note that the number of rows was unusual.
        pub message: Option<String>,
        /// In bytes.
        pub peak_memory: Option<u64>,
        pub cpu_time: Option<Millis>,
        /// Rows changed, copied or returned, where the task's type counts them.
        pub row_count: Option<u64>,
        pub outputs: Outputs,
        pub features: BTreeMap<String, String>,
    }
}

landfall_model::named_enum! {
    pub enum Stop {
        Timeout,
        Kill,
        Clear,
        MarkSuccess,
        MarkFailed,
        MarkSkipped,
    }
}

stored_by_name!(Stop);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptEnd {
    pub status: AttemptStatus,
    pub at: Moment,
    /// The worker returned the attempt without starting it.
    #[serde(default)]
    pub is_unstarted: bool,
    pub exit_code: Option<i32>,
    pub message: Option<String>,
    pub peak_memory: Option<u64>,
    pub cpu_time: Option<Millis>,
    pub row_count: Option<u64>,
    pub outputs: Outputs,
    pub preview: Option<serde_json::Value>,
    /// The body of the instance's [`TaskCheckpoint`](crate::TaskCheckpoint).
    pub mark: Option<String>,
    /// When a deferred attempt polls next.
    pub again_at: Option<Moment>,
    /// Replaces the recorded start: when the first poll began, or when remote work did.
    pub since: Option<Moment>,
    /// How long remote work ran, by the cluster's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ran_for: Option<Millis>,
    /// Replaces the attempt's features. Only the leader sets it.
    #[serde(skip)]
    pub features: Option<BTreeMap<String, String>>,
    /// Text files by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub artifacts: BTreeMap<String, String>,
}

impl Attempt {
    /// Returns the record with `end` applied.
    pub fn ended(self, end: &AttemptEnd) -> Self {
        let AttemptEnd { status, at, exit_code, peak_memory, cpu_time, row_count, .. } = *end;
        let (ended_at, message, outputs) = (Some(at), end.message.clone(), end.outputs.clone());
        let started_at = end.since.unwrap_or(self.started_at);
        Self {
            ready_at: self.ready_at.min(started_at),
            started_at,
            status,
            ended_at,
            exit_code,
            message,
            peak_memory,
            cpu_time,
            row_count,
            outputs,
            features: end.features.clone().unwrap_or(self.features),
            ..self
        }
    }
}

impl AttemptEnd {
    pub fn without_usage(status: AttemptStatus, at: Moment, message: Option<String>) -> Self {
        let (exit_code, peak_memory, cpu_time, preview) = (None, None, None, None);
        let (row_count, outputs) = (None, Outputs::new());
        let (mark, again_at, since) = (None, None, None);
        Self {
            status,
            at,
            is_unstarted: false,
            exit_code,
            message,
            peak_memory,
            cpu_time,
            row_count,
            outputs,
            preview,
            mark,
            again_at,
            since,
            ran_for: None,
            features: None,
            artifacts: BTreeMap::new(),
        }
    }
}

impl Store {
    pub async fn attempt(&self, id: AttemptKey) -> Result<Option<Attempt>> {
        sql!("FROM attempts WHERE id = $1", id).selecting::<Attempt>().first(&self.reader).await
    }

    /// Returns a run's attempts in start order, optionally for one task.
    pub async fn attempts(
        &self,
        run: RunKey,
        task: Option<&str>,
        after: Option<AttemptKey>,
        limit: u32,
    ) -> Result<Vec<Attempt>> {
        let query = sql!("FROM attempts WHERE run = $1", run).selecting::<Attempt>();
        let query = query.and("task = ?", task).and("id > ?", after);
        query.then("ORDER BY id LIMIT ?", limit).all(&self.reader).await
    }

    /// Returns the attempts of several tasks of a run in start order, up to the number `last`.
    pub async fn attempts_of_tasks(
        &self,
        run: RunKey,
        tasks: Vec<String>,
        last: u32,
    ) -> Result<Vec<Attempt>> {
        let query = sql!("FROM attempts WHERE run = $1 AND number <= $2 AND task IN", run, last);
        let query = query.selecting::<Attempt>().then(self.listed(), tasks);
        query.followed_by(" ORDER BY id").all(&self.reader).await
    }

    pub async fn running_attempts(&self) -> Result<Vec<Attempt>> {
        sql!("FROM attempts WHERE ended_at IS NULL").selecting::<Attempt>().all(&self.reader).await
    }

    /// Counts, for each running instance, the consecutive lost attempts before the current one.
    pub async fn consecutive_losses(&self) -> Result<Vec<(RunKey, String, u32)>> {
        let text = "SELECT a.run, a.task, count(*)
                    FROM attempts a JOIN attempts lost ON lost.run = a.run AND lost.task = a.task
                    WHERE a.ended_at IS NULL AND lost.status = 'lost'
                      AND NOT EXISTS (SELECT 1 FROM attempts
                                      WHERE run = a.run AND task = a.task AND id > lost.id
                                        AND status NOT IN ('lost', 'running'))
                    GROUP BY a.run, a.task";
        sql!(text).all(&self.reader).await
    }

    /// Returns the non-empty outputs of a run's successful instances, by task.
    pub async fn outputs_of(&self, run: RunKey) -> Result<Vec<(String, Outputs)>> {
        let text = "SELECT a.task, a.outputs
                    FROM attempts a
                    JOIN instances i ON i.run = a.run AND i.task = a.task AND i.attempts = a.number
                    WHERE a.run = $1 AND i.state = 'success' AND a.outputs <> '{}'";
        sql!(text, run).all(&self.reader).await
    }

    pub async fn preview(&self, attempt: AttemptKey) -> Result<Option<serde_json::Value>> {
        let query = sql!("SELECT body FROM previews WHERE attempt = $1", attempt);
        Ok(query.first(&self.reader).await?.map(|(body,)| body))
    }

    /// Returns the name and size of each of an attempt's artifacts, by name.
    pub async fn artifacts(&self, attempt: AttemptKey) -> Result<Vec<(String, u64)>> {
        let text = "SELECT name, CAST(length(bytes) AS BIGINT) FROM artifacts
                    WHERE attempt = $1 ORDER BY name";
        sql!(text, attempt).all(&self.reader).await
    }

    pub async fn artifact(&self, attempt: AttemptKey, name: &str) -> Result<Option<Vec<u8>>> {
        let query =
            sql!("SELECT bytes FROM artifacts WHERE attempt = $1 AND name = $2", attempt, name);
        Ok(query.first(&self.reader).await?.map(|(bytes,)| bytes))
    }
}

pub(crate) async fn start(connection: &mut AnyConnection, attempt: &Attempt) -> Result<u64> {
    let text = "UPDATE instances SET state = 'running', attempts = $3, not_before = NULL
                WHERE run = $1 AND task = $2";
    sql!(text, attempt.run, attempt.task, attempt.number).run(&mut *connection).await?;
    insert(connection, "attempts", std::slice::from_ref(attempt), "").await
}

/// `+ 0` stops PostgreSQL from using the `ended_at` index. With a long history, the planner expects
/// one running attempt there and prefers that index to the primary key.
pub(crate) const IS_RUNNING: &str = "ended_at + 0 IS NULL";

pub(crate) async fn stop(
    connection: &mut AnyConnection,
    id: AttemptKey,
    stop: Stop,
) -> Result<u64> {
    let text = format!("UPDATE attempts SET stop = $2 WHERE id = $1 AND {IS_RUNNING}");
    sql!(text, id, stop).run(connection).await
}

pub(crate) async fn end(
    connection: &mut AnyConnection,
    id: AttemptKey,
    end: &AttemptEnd,
) -> Result<u64> {
    let AttemptEnd { status, at, exit_code, message, peak_memory, cpu_time, row_count, .. } = end;
    let text = format!(
        "UPDATE attempts
         SET status = $2, ended_at = $3, exit_code = $4, message = $5,
             peak_memory = $6, cpu_time = $7, row_count = $8, outputs = $9
         WHERE id = $1 AND {IS_RUNNING}"
    );
    let update = sql!(
        text,
        id,
        status,
        at,
        exit_code,
        message,
        peak_memory,
        cpu_time,
        row_count,
        end.outputs
    );
    let changed = update.run(&mut *connection).await?;
    if let Some(preview) = end.preview.as_ref().filter(|_| changed > 0) {
        let text = "INSERT INTO previews (attempt, written_at, body) VALUES ($1, $2, $3)";
        sql!(text, id, at, preview).run(&mut *connection).await?;
    }
    for (name, contents) in end.artifacts.iter().filter(|_| changed > 0) {
        let text =
            "INSERT INTO artifacts (attempt, name, written_at, bytes) VALUES ($1, $2, $3, $4)";
        sql!(text, id, name, at, contents.as_bytes().to_vec()).run(&mut *connection).await?;
    }
    if let Some(since) = end.since.filter(|_| changed > 0) {
        let text = "UPDATE attempts
                    SET started_at = $2, ready_at = CASE WHEN ready_at < $2 THEN ready_at ELSE $2 END
                    WHERE id = $1";
        sql!(text, id, since).run(&mut *connection).await?;
    }
    if let Some(features) = end.features.as_ref().filter(|_| changed > 0) {
        let update = sql!("UPDATE attempts SET features = $2 WHERE id = $1", id, *features);
        update.run(&mut *connection).await?;
    }
    if *status == AttemptStatus::Deferred && changed > 0 {
        let text = "UPDATE instances SET attempts = attempts - 1
                    WHERE (run, task) IN (SELECT run, task FROM attempts WHERE id = $1)";
        sql!(text, id).run(connection).await?;
    }
    Ok(changed)
}

pub(crate) async fn delete_deferred_attempt(
    connection: &mut AnyConnection,
    run: RunKey,
    task: &str,
) -> Result<u64> {
    const DEFERRED_ATTEMPTS: &str =
        "FROM attempts WHERE run = $1 AND task = $2 AND status = 'deferred'";
    let text = format!("DELETE FROM logs WHERE attempt IN (SELECT id {DEFERRED_ATTEMPTS})");
    sql!(text, run, task).run(&mut *connection).await?;
    sql!(format!("DELETE {DEFERRED_ATTEMPTS}"), run, task).run(connection).await
}
