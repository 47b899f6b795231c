//! Dependencies that a clear or a backfill preserves across instances that it does not rerun.

use sqlx::AnyConnection;

use crate::statement::insert;
use crate::{Result, RunKey, Store};

record! {
    /// An instance waits for an indirect upstream that is being run again.
    pub struct RerunEdge {
        pub run: RunKey,
        pub task: String,
        pub upstream_run: RunKey,
        pub upstream_task: String,
        /// Whether a failure of the upstream blocks the instance.
        pub blocks: bool,
    }
}

impl Store {
    pub async fn rerun_edges(&self) -> Result<Vec<RerunEdge>> {
        sql!("FROM rerun_edges").selecting::<RerunEdge>().all(&self.reader).await
    }
}

pub(crate) async fn replace(
    connection: &mut AnyConnection,
    run: RunKey,
    edges: &[RerunEdge],
) -> Result<u64> {
    sql!("DELETE FROM rerun_edges WHERE run = $1", run).run(&mut *connection).await?;
    insert(connection, "rerun_edges", edges, "").await
}

pub(crate) async fn rename_task(
    connection: &mut AnyConnection,
    workflow: &str,
    old: &str,
    new: &str,
) -> Result<()> {
    for (run, task) in [("run", "task"), ("upstream_run", "upstream_task")] {
        let text = format!(
            "UPDATE rerun_edges SET {task} = $3
             WHERE {task} = $2 AND {run} IN (SELECT id FROM runs WHERE workflow = $1)"
        );
        sql!(text, workflow, old, new).run(&mut *connection).await?;
    }
    Ok(())
}
