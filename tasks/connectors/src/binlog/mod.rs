//! Keeps a copy of a MySQL or MariaDB table: a snapshot first, and then its binary log.
//!
//! Each change upserts a whole row or deletes a key, so it is idempotent. A snapshot can therefore
//! be taken while the table changes: the log is replayed from before it.

mod changes;
mod merge;
mod mirror;
mod replicator;
mod source_db;
mod statements;
mod values;
mod variables;

use landfall_connections::System;
use landfall_spec::transfer::Replication;

use self::replicator::Replicator;
use self::source_db::SourceDatabase;
pub use self::variables::ServerVariables;
use crate::{JobContext, JobSummary, Result};

/// The task fails if the table's schema changes during this many snapshots in a row.
const MAX_SNAPSHOT_ATTEMPTS: usize = 3;

pub async fn replicate(
    job: &Replication,
    context: &JobContext,
    summary: &mut JobSummary,
) -> Result<()> {
    let (replicator, mut must_snapshot) = (Replicator { job }, false);
    for _ in 0..MAX_SNAPSHOT_ATTEMPTS {
        let mut source_db = SourceDatabase::open(context, &job.transfer.source).await?;
        let unlogged_statement = match job.transfer.sink.target.system() {
            Some(System::Hive) => {
                replicator.merge(context, &mut source_db, must_snapshot, summary).await?
            }
            _ => replicator.mirror(context, &mut source_db, must_snapshot, summary).await?,
        };
        source_db.close().await;
        let Some(statement) = unlogged_statement else {
            println!("rows and changes written to `{}`: {}", job.transfer.sink.name, summary.rows);
            return Ok(());
        };
        println!("taking a snapshot, because this statement logged no row events: {statement}");
        must_snapshot = true;
    }
    Err("the table keeps being altered, or written with `binlog_format` other than ROW".to_owned())
}
