//! Log rule matches and diagnoses, and queries for the logs to scan.

use landfall_model::time::Moment;

use crate::statement::insert;
use crate::{AttemptKey, Result, RunKey, Store, Term};

record! {
    /// The cause of a failed attempt, according to its log.
    pub struct Diagnosis {
        pub attempt: AttemptKey,
        pub written_at: Moment,
        /// `None` if no rule matched.
        pub rule: Option<String>,
        pub summary: Option<String>,
        pub remedy: Option<String>,
        /// The lines up to the match, or else the end of the log.
        pub excerpt: String,
    }
}

record! {
    /// The first line of a log that matched a rule.
    pub struct LogMatch {
        pub attempt: AttemptKey,
        pub rule: String,
        pub written_at: Moment,
        pub line: String,
    }
}

record! {
    /// The fields of an attempt that the log scanner needs.
    pub struct LogSource {
        pub attempt: AttemptKey,
        pub run: RunKey,
        pub workflow: String,
        pub task: String,
        pub number: u32,
        pub owner: Option<String>,
        pub started_at: Moment,
        pub ended_at: Option<Moment>,
        pub message: Option<String>,
        /// The log's end offset.
        pub size: u64,
    }
}

record! {
    /// A [`LogMatch`] with its run and task.
    pub struct LogMatchDetail {
        pub run: RunKey,
        pub workflow: String,
        pub task: String,
        pub owner: Option<String>,
        pub rule: String,
        pub line: String,
    }
}

/// Joins `attempts a` to its run and its instance.
const JOINED: &str = "CROSS JOIN runs r LEFT JOIN instances i ON i.run = a.run AND i.task = a.task
                      WHERE r.id = a.run";

fn sources(condition: &str) -> String {
    format!(
        "SELECT a.id, a.run, r.workflow, a.task, a.number, i.owner, a.started_at, a.ended_at,
                a.message,
                coalesce((SELECT start + length(bytes) FROM logs WHERE attempt = a.id
                          ORDER BY start DESC LIMIT 1), 0)
         FROM attempts a {JOINED} AND {condition}"
    )
}

impl Store {
    /// Returns undiagnosed attempts that failed or timed out since `since`, newest first.
    pub async fn undiagnosed(&self, since: Moment, limit: u32) -> Result<Vec<LogSource>> {
        let text = sources(
            "a.status IN ('failed', 'timed_out', 'lost') AND a.ended_at >= $1
             AND a.status <> 'lost' AND NOT EXISTS (SELECT 1 FROM diagnoses WHERE attempt = a.id)
             ORDER BY a.ended_at DESC LIMIT $2",
        );
        sql!(text, since, limit).all(&self.reader).await
    }

    /// Returns attempts that are running or ended since `since`, excluding test runs.
    pub async fn growing_logs(&self, since: Moment) -> Result<Vec<LogSource>> {
        let text = sources(
            "r.origin <> 'test' AND a.id IN (SELECT id FROM attempts WHERE ended_at IS NULL
                                             UNION SELECT id FROM attempts WHERE ended_at >= $1)",
        );
        sql!(text, since).all(&self.reader).await
    }

    /// Returns attempts up to and including `last`, newest first.
    pub async fn logs_up_to(
        &self,
        last: AttemptKey,
        run: Option<RunKey>,
        limit: u32,
    ) -> Result<Vec<LogSource>> {
        let query = sql!(sources("a.id <= $1"), last).and("a.run = ?", run);
        query.then("ORDER BY a.id DESC LIMIT ?", limit).all(&self.reader).await
    }

    /// Inserts diagnoses, ignoring duplicates.
    pub async fn add_diagnoses(&self, term: Term, diagnoses: &[Diagnosis]) -> Result<()> {
        let mut transaction = self.begin_with_idle_timeout(term).await?;
        insert(&mut transaction, "diagnoses", diagnoses, "ON CONFLICT DO NOTHING").await?;
        self.commit_fenced(term, transaction).await
    }

    pub async fn diagnoses(&self, run: RunKey) -> Result<Vec<Diagnosis>> {
        let text = "FROM diagnoses WHERE attempt IN (SELECT id FROM attempts WHERE run = $1)";
        sql!(text, run).selecting::<Diagnosis>().all(&self.reader).await
    }

    /// Inserts log matches, ignoring duplicates.
    pub async fn add_log_matches(&self, term: Term, matches: &[LogMatch]) -> Result<()> {
        let mut transaction = self.begin_with_idle_timeout(term).await?;
        insert(&mut transaction, "log_matches", matches, "ON CONFLICT DO NOTHING").await?;
        self.commit_fenced(term, transaction).await
    }

    /// Returns matches written since `since` or belonging to running attempts, oldest first.
    pub async fn log_matches_since(&self, since: Moment) -> Result<Vec<LogMatchDetail>> {
        let text = format!(
            "SELECT a.run, r.workflow, a.task, i.owner, m.rule, m.line
             FROM (SELECT attempt, rule, written_at, line FROM log_matches WHERE written_at >= $1
                   UNION
                   SELECT attempt, rule, written_at, line FROM log_matches
                   WHERE attempt IN (SELECT id FROM attempts WHERE ended_at IS NULL)) m
             CROSS JOIN attempts a {JOINED} AND a.id = m.attempt
             ORDER BY m.written_at"
        );
        sql!(text, since).all(&self.reader).await
    }
}
