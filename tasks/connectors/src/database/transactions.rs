//! Asks a source which transactions are open, since those can still add rows below a watermark.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep};

use super::{Dialect, Session, Statement};
use crate::Cell;
use crate::context::random;
use crate::row::times;

/// The id used for all prepared transactions, since preparing one discards its own id.
pub const PREPARED: &str = "prepared";
/// How long ordinary transactions get to end.
const GRACE_PERIOD: Duration = Duration::from_millis(500);
/// InnoDB refreshes its list only if nobody has read it for 100 ms.
const POLL_INTERVAL: Duration = Duration::from_millis(120);
const MAX_STALE_LISTS: u32 = 5;

pub struct Transaction {
    pub id: String,
    /// `None` if the user is not allowed to see it.
    pub started: Option<Timestamp>,
}

impl dyn Session {
    /// Returns the transactions that stay open for the grace period. `None` if the server cannot
    /// list them all, because it is a replica or the user lacks the privilege.
    pub async fn long_transactions(&mut self) -> Option<Vec<Transaction>> {
        if self.is_replica().await {
            return None;
        }
        let (mut long_running, deadline) =
            (self.open_transactions().await?, Instant::now() + GRACE_PERIOD);
        while !long_running.is_empty() && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
            let mut open = self.open_transactions().await?;
            open.retain(|open| {
                open.id == PREPARED || long_running.iter().any(|old| old.id == open.id)
            });
            long_running = open;
        }
        Some(long_running)
    }

    async fn is_replica(&mut self) -> bool {
        let queries: &[&str] = match self.dialect() {
            Dialect::Postgres => &["
                SELECT 1 WHERE pg_is_in_recovery() OR EXISTS (
                    SELECT FROM pg_subscription JOIN pg_database ON pg_database.oid = subdbid
                    WHERE datname = current_database())"],
            Dialect::MySql => &[
                "SELECT 1 FROM DUAL WHERE @@global.read_only NOT IN ('0', 'OFF')",
                "SELECT 1 FROM information_schema.processlist WHERE user = 'system user' LIMIT 1",
            ],
            _ => &[],
        };
        for &query in queries {
            if self
                .fetch_value(&Statement::plain(query))
                .await
                .is_ok_and(|found| found != Cell::Null)
            {
                return true;
            }
        }
        false
    }

    async fn open_transactions(&mut self) -> Option<Vec<Transaction>> {
        match self.dialect() {
            Dialect::Postgres => self.postgres_transactions().await,
            Dialect::MySql => {
                self.command("START TRANSACTION WITH CONSISTENT SNAPSHOT").await.ok()?;
                let open = self.innodb_transactions().await;
                self.command("COMMIT").await.ok().and(open)
            }
            // SQLite has one writer at a time, so rows commit in the order of their values.
            _ => Some(Vec::new()),
        }
    }

    /// Includes transactions that have not written yet, since their `now()` is already fixed.
    async fn postgres_transactions(&mut self) -> Option<Vec<Transaction>> {
        let sql = format!(
            "SELECT pid || ' ' || virtualxid, floor(extract(epoch FROM xact_start))::bigint
             FROM pg_locks JOIN pg_stat_activity USING (pid)
             WHERE virtualxid = virtualtransaction AND pid <> pg_backend_pid()
                 AND datname = current_database() AND usesysid IS NOT NULL
             UNION ALL
             SELECT '{PREPARED}', NULL FROM pg_prepared_xacts WHERE database = current_database()"
        );
        let rows = self.fetch_all(&Statement::plain(sql)).await.ok()?;
        let transactions = rows.iter().map(|row| Transaction {
            id: row[0].text().unwrap_or_default(),
            started: match row[1] {
                Cell::Integer(second) => Timestamp::from_second(second).ok(),
                _ => None,
            },
        });
        Some(transactions.collect())
    }

    /// InnoDB may return a cached list. The list is current if it shows this query itself.
    async fn innodb_transactions(&mut self) -> Option<Vec<Transaction>> {
        for _ in 0..MAX_STALE_LISTS {
            let sql = format!(
                "SELECT trx_mysql_thread_id, CAST(trx_started AS CHAR),
                     trx_mysql_thread_id = CONNECTION_ID() AND trx_query LIKE '%list {}%'
                 FROM information_schema.innodb_trx
                 WHERE trx_mysql_thread_id = CONNECTION_ID()
                     OR trx_rows_modified > 0 OR trx_lock_structs > 0",
                random()
            );
            let rows = self.fetch_all(&Statement::plain(sql)).await.ok()?;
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
}
