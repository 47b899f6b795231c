//! Cleanups: requests to end the remote work that a stopped attempt may have left running.

use std::slice::from_ref;

use landfall_model::time::Moment;
use sqlx::AnyConnection;

use crate::statement::insert;
use crate::{AttemptKey, Result, RunKey, Stop, Store};

record! {
    pub struct Cleanup {
        /// Each try takes a new id from those of attempts, since a worker runs it like one.
        pub id: AttemptKey,
        pub queue: String,
        /// The assignment for a worker.
        pub body: String,
        pub tries: u32,
        /// When the next try may start. `None` while a worker has one.
        pub due_at: Option<Moment>,
    }
}

impl Store {
    pub async fn cleanups(&self) -> Result<Vec<Cleanup>> {
        sql!("FROM cleanups").selecting::<Cleanup>().all(&self.reader).await
    }
}

/// Adds a cleanup for an instance's latest attempt. If that attempt was lost, it now counts as
/// stopped, so that no later one resumes it and takes a name that the cleanup would delete.
pub(crate) async fn add(
    connection: &mut AnyConnection,
    cleanup: &Cleanup,
    (run, task): (RunKey, &str),
    stop: Stop,
) -> Result<u64> {
    insert(connection, "cleanups", from_ref(cleanup), "").await?;
    let text = "UPDATE cleanups
                SET attempt = (SELECT max(id) FROM attempts WHERE run = $2 AND task = $3)
                WHERE id = $1";
    sql!(text, cleanup.id, run, task).run(&mut *connection).await?;
    let text = "UPDATE attempts SET stop = $2
                WHERE id = (SELECT attempt FROM cleanups WHERE id = $1)
                  AND status = 'lost' AND stop IS NULL";
    sql!(text, cleanup.id, stop).run(connection).await
}

pub(crate) async fn start_try(
    connection: &mut AnyConnection,
    earlier: AttemptKey,
    id: AttemptKey,
) -> Result<u64> {
    let text = "UPDATE cleanups SET id = $2, tries = tries + 1, due_at = NULL WHERE id = $1";
    sql!(text, earlier, id).run(connection).await
}

/// Moves a try's log to the end of the stopped attempt's, and postpones or removes the cleanup.
pub(crate) async fn end_try(
    connection: &mut AnyConnection,
    id: AttemptKey,
    retry_at: Option<Moment>,
) -> Result<u64> {
    let text = "SELECT attempt, coalesce((SELECT max(start + length(bytes)) FROM logs
                                          WHERE attempt = cleanups.attempt), 0)
                FROM cleanups WHERE id = $1 AND attempt IS NOT NULL";
    let log: Option<(AttemptKey, u64)> = sql!(text, id).first(&mut *connection).await?;
    if let Some((attempt, size)) = log {
        let text = "UPDATE logs SET attempt = $2, start = start + $3 WHERE attempt = $1";
        sql!(text, id, attempt, size).run(&mut *connection).await?;
    }
    let statement = match retry_at {
        Some(at) => sql!("UPDATE cleanups SET due_at = $2 WHERE id = $1", id, at),
        None => sql!("DELETE FROM cleanups WHERE id = $1", id),
    };
    statement.run(connection).await
}
