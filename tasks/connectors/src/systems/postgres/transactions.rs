//! PostgreSQL's open transactions and shared snapshots.

use jiff::Timestamp;
use landfall_spec::sql::Statement;

use crate::Cell;
use crate::database::{BoxedSession, PREPARED, Session, Transaction};

/// Includes transactions that have not written yet, since their `now()` is already fixed.
pub async fn postgres_transactions(
    session: &mut (dyn Session + 'static),
) -> Option<Vec<Transaction>> {
    let sql = format!(
        "SELECT pid || ' ' || virtualxid, floor(extract(epoch FROM xact_start))::bigint
         FROM pg_locks JOIN pg_stat_activity USING (pid)
         WHERE virtualxid = virtualtransaction AND pid <> pg_backend_pid()
             AND datname = current_database() AND usesysid IS NOT NULL
         UNION ALL
         SELECT '{PREPARED}', NULL FROM pg_prepared_xacts WHERE database = current_database()"
    );
    let rows = session.fetch_all(&Statement::plain(sql)).await.ok()?;
    let transactions = rows.iter().map(|row| Transaction {
        id: row[0].text().unwrap_or_default(),
        started: match row[1] {
            Cell::Integer(second) => Timestamp::from_second(second).ok(),
            _ => None,
        },
    });
    Some(transactions.collect())
}

pub async fn export_snapshot(sessions: &mut [BoxedSession]) -> sqlx::Result<()> {
    let Some((first, others)) = sessions.split_first_mut() else { return Ok(()) };
    first.begin_snapshot().await?;
    let name = first.fetch_value(&Statement::plain("SELECT pg_export_snapshot()")).await?;
    let name = name.text().unwrap_or_default().replace('\'', "");
    for session in others {
        session.begin_snapshot().await?;
        session.command(&format!("SET TRANSACTION SNAPSHOT '{name}'")).await?;
    }
    Ok(())
}
