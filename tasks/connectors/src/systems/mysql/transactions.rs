//! MySQL's open transactions and shared snapshots.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use landfall_spec::sql::{Dialect, Statement};
use tokio::time::sleep;

use crate::Cell;
use crate::context::random;
use crate::database::{BoxedSession, POLL_INTERVAL, PREPARED, Session, Transaction};
use crate::row::times;

const MAX_STALE_LISTS: u32 = 5;

/// Lists open transactions. InnoDB may return a cached list, so retry until it shows this query.
pub async fn innodb_transactions(
    session: &mut (dyn Session + 'static),
) -> Option<Vec<Transaction>> {
    for _ in 0..MAX_STALE_LISTS {
        let sql = format!(
            "SELECT trx_mysql_thread_id, CAST(trx_started AS CHAR),
                 trx_mysql_thread_id = CONNECTION_ID() AND trx_query LIKE '%list {}%'
             FROM information_schema.innodb_trx
             WHERE trx_mysql_thread_id = CONNECTION_ID()
                 OR trx_rows_modified > 0 OR trx_lock_structs > 0",
            random()
        );
        let rows = session.fetch_all(&Statement::plain(sql)).await.ok()?;
        let (own, others): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| row[2] == Cell::Integer(1));
        let start_of = |row: &[Cell]| Some(times::parse(&row[1].text()?)?.0);
        if let Some(own_start) = own.first().and_then(|row| start_of(row)) {
            // Starts are whole seconds in the server's zone, so only their differences count.
            let now = Timestamp::now() - SignedDuration::from_secs(5);
            let transactions = others.iter().map(|row| Transaction {
                id: match [0, 1].map(|position| row[position].text().unwrap_or_default()) {
                    [thread, _] if thread == "0" => PREPARED.to_owned(),
                    parts => parts.join(" "),
                },
                started: start_of(row).map(|start| now - own_start.duration_since(start)),
            });
            return Some(transactions.collect());
        }
        sleep(POLL_INTERVAL + Duration::from_millis(u64::from(random() % 200))).await;
    }
    None
}

/// Starts snapshots under a read lock, so that they all see the same commits.
pub async fn start_under_lock(
    locker: &mut BoxedSession,
    sessions: &mut [BoxedSession],
    tables: &[String],
) -> sqlx::Result<()> {
    for table in tables {
        if locker.engine_without_transactions(table).await?.is_some() {
            let why = format!("`{table}` is not a transactional table");
            return Err(sqlx::Error::InvalidArgument(why));
        }
    }
    // Writers queue behind a pending lock, so keep the wait short.
    locker.command("SET lock_wait_timeout = 1").await?;
    let locks = tables.iter().map(|table| format!("{} READ", Dialect::MySql.table(table)));
    locker.command(&format!("LOCK TABLES {}", locks.collect::<Vec<_>>().join(", "))).await?;
    for session in sessions {
        session.begin_snapshot().await?;
    }
    // This fails if the lock was lost with its session meanwhile.
    locker.command("UNLOCK TABLES").await
}
