//! Opens sessions that all see a database as of one moment.
//!
//! Otherwise a row that moves from one range or shard to another is read twice, or not at all.

use super::{Dialect, Session, Statement, error_message};
use crate::{Result, Target};

type BoxedSession = Box<dyn Session>;

/// Opens `count` sessions on one snapshot, or a single session if that is not possible. `tables` is
/// empty for a query.
pub async fn open_sessions(
    target: &Target,
    tables: &[String],
    count: usize,
    open: impl AsyncFn() -> Result<BoxedSession>,
) -> Result<Vec<BoxedSession>> {
    if count > 1 {
        match share_snapshot(target.dialect()?, tables, count, &open).await? {
            Ok(sessions) => return Ok(sessions),
            Err(why) => println!("`{}` is read in one session, since {why}", target.name),
        }
    }
    let mut session = open().await?;
    // One statement has a snapshot of its own.
    if tables.len() > 1 {
        begin(&mut session).await.map_err(|error| target.format_error(&error))?;
    }
    Ok(vec![session])
}

/// The inner error says why no snapshot can be shared.
async fn share_snapshot(
    dialect: Dialect,
    tables: &[String],
    count: usize,
    open: &impl AsyncFn() -> Result<BoxedSession>,
) -> Result<Result<Vec<BoxedSession>>> {
    if dialect == Dialect::Sqlite {
        return Ok(Err("SQLite's sessions cannot share a snapshot".to_owned()));
    }
    if dialect == Dialect::MySql && tables.is_empty() {
        return Ok(Err("sharing a snapshot takes a lock, and a `query` names no table".to_owned()));
    }
    let mut sessions = Vec::new();
    for _ in 0..count {
        sessions.push(open().await?);
    }
    let shared = match dialect {
        Dialect::Postgres => export_snapshot(&mut sessions).await,
        _ => {
            let mut locker = open().await?;
            let started = start_under_lock(&mut locker, &mut sessions, tables).await;
            let _ = locker.close().await;
            started
        }
    };
    if let Err(error) = shared {
        for session in sessions {
            let _ = session.close().await;
        }
        return Ok(Err(format!("no snapshot could be shared: {}", error_message(&error))));
    }
    Ok(Ok(sessions))
}

async fn begin(session: &mut BoxedSession) -> sqlx::Result<()> {
    match session.dialect() {
        Dialect::Postgres => session.command("BEGIN ISOLATION LEVEL REPEATABLE READ").await,
        Dialect::MySql => {
            session.command("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
            session.command("START TRANSACTION WITH CONSISTENT SNAPSHOT").await
        }
        _ => session.command("BEGIN").await,
    }
}

async fn export_snapshot(sessions: &mut [BoxedSession]) -> sqlx::Result<()> {
    let Some((first, others)) = sessions.split_first_mut() else { return Ok(()) };
    begin(first).await?;
    let name = first.fetch_value(&Statement::plain("SELECT pg_export_snapshot()")).await?;
    let name = name.text().unwrap_or_default().replace('\'', "");
    for session in others {
        begin(session).await?;
        session.command(&format!("SET TRANSACTION SNAPSHOT '{name}'")).await?;
    }
    Ok(())
}

/// While a read lock is held nothing commits to the tables, so snapshots that start then agree.
async fn start_under_lock(
    locker: &mut BoxedSession,
    sessions: &mut [BoxedSession],
    tables: &[String],
) -> sqlx::Result<()> {
    for table in tables {
        if locker.engine_without_transactions(table).await?.is_some() {
            let why = format!("`{table}` is not a table with transactions");
            return Err(sqlx::Error::InvalidArgument(why));
        }
    }
    // Writers queue behind a lock that waits, so it must not wait long.
    locker.command("SET lock_wait_timeout = 1").await?;
    let locks = tables.iter().map(|table| format!("{} READ", Dialect::MySql.table(table)));
    locker.command(&format!("LOCK TABLES {}", locks.collect::<Vec<_>>().join(", "))).await?;
    for session in sessions {
        begin(session).await?;
    }
    // This fails if the lock was lost with its session meanwhile.
    locker.command("UNLOCK TABLES").await
}
