//! Instances: the state of each task in each run.

use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::statement::insert;
use crate::{Result, RunKey, Stop, Store};

record! {
    pub struct Instance {
        pub run: RunKey,
        pub task: String,
        /// The task's position in its workflow's file.
        pub position: u32,
        pub owner: Option<String>,
        /// `task` in the same run, or `workflow/task`.
        pub upstream: Vec<String>,
        /// The task's first pool in name order.
        pub pool: Option<String>,
        pub deadline: Option<Moment>,
        pub state: InstanceState,
        /// The latest attempt's number. A clear does not reset it.
        pub attempts: u32,
        /// Attempts that have used up a retry.
        pub failures: u16,
        /// The earliest start: the end of a retry delay. A skipped instance has it only if its
        /// observed run did not include the task, so that nothing chose to skip it.
        pub not_before: Option<Moment>,
        pub ended_at: Option<Moment>,
        /// Boxed, since few of the instances in the leader's memory have one.
        pub intervention: Option<Box<Intervention>>,
    }
}

/// The last kill or mark of an instance, unless it has been cleared since.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intervention {
    /// A kill, or one of the marks.
    pub action: Stop,
    pub by: String,
    pub at: Moment,
    pub reason: Option<String>,
}

stored_as_json!(Box<Intervention>);

/// The part of an instance that changes as it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstanceProgress {
    pub state: InstanceState,
    pub failures: u16,
    pub not_before: Option<Moment>,
    pub ended_at: Option<Moment>,
}

/// Filters that must all match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InstanceFilter {
    /// If `None`, test runs are excluded.
    pub run: Option<RunKey>,
    pub workflow: Option<String>,
    pub task: Option<String>,
    pub state: Option<InstanceState>,
    pub owner: Option<String>,
    /// A part of `workflow/task`, in any case.
    pub search: Option<String>,
}

impl InstanceProgress {
    pub const INITIAL: Self =
        Self { state: InstanceState::Waiting, failures: 0, not_before: None, ended_at: None };

    pub fn ended(state: InstanceState, at: Moment) -> Self {
        Self { state, ended_at: Some(at), ..Self::INITIAL }
    }
}

impl Instance {
    pub fn progress(&self) -> InstanceProgress {
        let Self { state, failures, not_before, ended_at, .. } = *self;
        InstanceProgress { state, failures, not_before, ended_at }
    }

    pub fn with(self, progress: InstanceProgress) -> Self {
        let InstanceProgress { state, failures, not_before, ended_at } = progress;
        Self { state, failures, not_before, ended_at, ..self }
    }
}

impl Store {
    /// Lists instances by run (newest first), then in file order, starting after `after`.
    pub async fn instances(
        &self,
        filter: &InstanceFilter,
        after: Option<(RunKey, u32)>,
        limit: u32,
    ) -> Result<Vec<Instance>> {
        let query = match filter.run {
            Some(run) => sql!("FROM instances WHERE run = $1", run),
            None => sql!(
                "FROM instances
                 WHERE EXISTS (SELECT 1 FROM runs WHERE id = run AND origin <> 'test')"
            ),
        };
        let mut query = (query.selecting::<Instance>())
            .and("run IN (SELECT id FROM runs WHERE workflow = ?)", filter.workflow.as_ref())
            .and("task = ?", filter.task.as_ref())
            .and("state = ?", filter.state)
            .and("owner = ?", filter.owner.as_ref());
        if let Some(text) = &filter.search {
            let name = "(SELECT workflow FROM runs WHERE id = run) || '/' || task";
            let (condition, pattern) = self.contains(name, text);
            query = query.and(&condition, Some(pattern));
        }
        if let Some((run, position)) = after {
            query = query.then("AND run <= ? AND (run < ?", run).then("OR position > ?)", position);
        }
        query.then("ORDER BY run DESC, position LIMIT ?", limit).all(&self.reader).await
    }

    /// In file order.
    pub async fn instances_of(&self, run: RunKey) -> Result<Vec<Instance>> {
        let query = sql!("FROM instances WHERE run = $1 ORDER BY position", run);
        query.selecting::<Instance>().all(&self.reader).await
    }

    pub async fn count_open_instances(&self) -> Result<Vec<(InstanceState, u64)>> {
        let text = "SELECT state, count(*) FROM instances
                    WHERE run IN (SELECT id FROM runs WHERE ended_at IS NULL) GROUP BY state";
        sql!(text).all(&self.reader).await
    }
}

pub(crate) async fn replace(
    connection: &mut AnyConnection,
    run: RunKey,
    instances: &[Instance],
) -> Result<u64> {
    sql!("DELETE FROM instances WHERE run = $1", run).run(&mut *connection).await?;
    insert(connection, "instances", instances, "").await
}

pub(crate) async fn set(
    connection: &mut AnyConnection,
    run: RunKey,
    task: &str,
    progress: InstanceProgress,
) -> Result<u64> {
    let InstanceProgress { state, failures, not_before, ended_at } = progress;
    let text = "UPDATE instances SET state = $3, failures = $4, not_before = $5, ended_at = $6
                WHERE run = $1 AND task = $2";
    sql!(text, run, task, state, failures, not_before, ended_at).run(connection).await
}
