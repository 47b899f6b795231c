//! Marks: what an instance leaves for later attempts at its task, such as a watermark.

use landfall_scheduler::time::Moment;
use sqlx::AnyConnection;

use crate::statement::insert;
use crate::{Rename, Result, RunKey, Store};

record! {
    pub struct Mark {
        /// Empty for a test run.
        pub workflow: String,
        pub task: String,
        pub tick: Moment,
        pub run: RunKey,
        /// Only the task's type can read it.
        pub body: String,
    }
}

impl Store {
    /// A run's own mark for a task, the one after that, and the task's latest.
    pub async fn marks(&self, workflow: &str, task: &str, run: RunKey) -> Result<Vec<Mark>> {
        let text = "FROM marks WHERE run = $3 AND workflow = $1 AND task = $2";
        let own = sql!(text, workflow, task, run).selecting::<Mark>().first(&self.reader).await?;
        let mut next = None;
        if let Some(Mark { tick, .. }) = own {
            let text = "FROM marks WHERE workflow = $1 AND task = $2 AND (tick, run) > ($3, $4)
                        ORDER BY tick, run LIMIT 1";
            next = sql!(text, workflow, task, tick, run)
                .selecting::<Mark>()
                .first(&self.reader)
                .await?;
        }
        let text =
            "FROM marks WHERE workflow = $1 AND task = $2 ORDER BY tick DESC, run DESC LIMIT 1";
        let latest = sql!(text, workflow, task).selecting::<Mark>().first(&self.reader).await?;
        Ok(own.into_iter().chain(next).chain(latest).collect())
    }
}

pub(crate) async fn put(connection: &mut AnyConnection, mark: &Mark) -> Result<u64> {
    let update = "ON CONFLICT (workflow, task, tick, run) DO UPDATE SET body = excluded.body";
    insert(connection, "marks", std::slice::from_ref(mark), update).await
}

/// Marks that an earlier holder of the new name has left give way.
pub(crate) async fn rename(connection: &mut AnyConnection, rename: &Rename) -> Result<u64> {
    let Rename { old_workflow, new_workflow, .. } = rename;
    let [old_task, new_task] =
        [&rename.old_task, &rename.new_task].map(|it| it.as_deref().unwrap_or(""));
    let text = "DELETE FROM marks WHERE workflow = $1 AND $2 IN ('', task)";
    sql!(text, new_workflow, new_task).run(&mut *connection).await?;
    let text = "UPDATE marks SET workflow = $3, task = CASE WHEN $4 = '' THEN task ELSE $4 END
                WHERE workflow = $1 AND $2 IN ('', task)";
    sql!(text, old_workflow, old_task, new_workflow, new_task).run(connection).await
}
