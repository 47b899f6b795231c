//! Opens sessions that share one snapshot.
//!
//! Otherwise a row that moves from one range or shard to another is read twice, or not at all.

use landfall_connections::Target;

use super::{BoxedSession, Database, OnTarget, Session, error_message};
use crate::Result;

/// Opens `count` sessions on one snapshot, or a single session if that is not possible. `tables` is
/// empty for a query.
pub async fn open_sessions(
    database: &dyn Database,
    target: &Target,
    tables: &[String],
    count: usize,
    open: impl AsyncFn() -> Result<BoxedSession>,
) -> Result<Vec<BoxedSession>> {
    if count > 1 {
        match share_snapshot(database, tables, count, &open).await? {
            Ok(sessions) => return Ok(sessions),
            Err(why) => println!("`{}` is read in one session, since {why}", target.name),
        }
    }
    let mut session = open().await?;
    // A single statement is consistent without a transaction.
    if tables.len() > 1 {
        session.begin_snapshot().await.on_target(target)?;
    }
    Ok(vec![session])
}

/// The inner error says why no snapshot can be shared.
async fn share_snapshot(
    database: &dyn Database,
    tables: &[String],
    count: usize,
    open: &impl AsyncFn() -> Result<BoxedSession>,
) -> Result<Result<Vec<BoxedSession>>> {
    let share = match database.snapshot_sharing(tables) {
        Ok(share) => share,
        Err(why) => return Ok(Err(why.to_owned())),
    };
    let mut sessions = Vec::new();
    for _ in 0..count {
        sessions.push(open().await?);
    }
    if let Err(error) = share(&mut sessions, tables, Box::pin(open())).await? {
        for session in sessions {
            let _ = session.close().await;
        }
        return Ok(Err(format!("no snapshot could be shared: {}", error_message(&error))));
    }
    Ok(Ok(sessions))
}

impl dyn Session {
    pub async fn begin_snapshot(&mut self) -> sqlx::Result<()> {
        for sql in self.profile().begin_snapshot {
            self.command(sql).await?;
        }
        Ok(())
    }
}
