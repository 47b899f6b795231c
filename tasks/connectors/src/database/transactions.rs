//! Lists a source's open transactions, which can still add rows below a watermark.

use std::time::Duration;

use landfall_spec::sql::Statement;
use tokio::time::{Instant, sleep};

use super::session::{PREPARED, Session, Transaction};
use crate::Cell;

/// How long to wait for short transactions to end.
const GRACE_PERIOD: Duration = Duration::from_millis(500);
/// InnoDB refreshes its list only if nobody has read it for 100 ms.
pub const POLL_INTERVAL: Duration = Duration::from_millis(120);

impl dyn Session {
    /// Returns the transactions that stay open for the grace period. `None` if the server cannot
    /// list them all, because it is a replica or the user lacks the privilege.
    pub async fn long_transactions(&mut self) -> Option<Vec<Transaction>> {
        if self.is_replica().await {
            return None;
        }
        let (mut long_running, deadline) =
            (self.database().open_transactions(self).await?, Instant::now() + GRACE_PERIOD);
        while !long_running.is_empty() && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
            let mut open = self.database().open_transactions(self).await?;
            open.retain(|open| {
                open.id == PREPARED || long_running.iter().any(|old| old.id == open.id)
            });
            long_running = open;
        }
        Some(long_running)
    }

    async fn is_replica(&mut self) -> bool {
        for &query in self.profile().replica_queries {
            let found = self.fetch_value(&Statement::plain(query)).await;
            if found.is_ok_and(|found| found != Cell::Null) {
                return true;
            }
        }
        false
    }
}
