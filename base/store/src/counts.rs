//! Counts over the records, for metrics.

use std::collections::BTreeMap;

use landfall_model::time::Moment;

use crate::outcomes::WITH_CAUSES;
use crate::{DeliveryStatus, Result, Store};

record! {
    /// One task's SLA outcomes over a period.
    pub struct SlaCounts {
        pub workflow: String,
        pub task: String,
        pub owner: Option<String>,
        pub settled: u64,
        pub met: u64,
    }
}

record! {
    /// One owner's misses from one cause over a period.
    pub struct CauseCounts {
        pub cause: String,
        pub cause_owner: Option<String>,
        pub owner: Option<String>,
        pub misses: u64,
    }
}

impl Store {
    /// Counts the outcomes with a deadline at or after `since`.
    pub async fn sla_counts(&self, since: Moment) -> Result<Vec<SlaCounts>> {
        let text = "SELECT workflow, task, owner, count(*),
                           count(CASE WHEN landed_at <= deadline THEN 1 END)
                    FROM sla_outcomes WHERE deadline >= $1 GROUP BY workflow, task, owner";
        sql!(text, since).all(&self.reader).await
    }

    /// Counts the misses with a deadline at or after `since`, by cause, cause's owner and owner.
    pub async fn misses_by_cause(&self, since: Moment) -> Result<Vec<CauseCounts>> {
        let text = format!(
            "SELECT cause, cause_owner, owner, count(*) FROM {WITH_CAUSES}
             WHERE deadline >= $1 AND cause IS NOT NULL GROUP BY cause, cause_owner, owner"
        );
        sql!(text, since).all(&self.reader).await
    }

    pub async fn firing_alert_labels(&self) -> Result<Vec<BTreeMap<String, String>>> {
        let query = sql!("SELECT labels FROM alerts WHERE is_open = 1 AND ended_at IS NULL");
        Ok(query.all(&self.reader).await?.into_iter().map(|(labels,)| labels).collect())
    }

    /// Returns each channel's pending message count and oldest creation time.
    pub async fn outbox_backlog(&self) -> Result<Vec<(String, u64, Moment)>> {
        let text = "SELECT channel, count(*), min(made_at) FROM deliveries
                    WHERE status = 'pending' GROUP BY channel";
        sql!(text).all(&self.reader).await
    }

    /// Returns channel, status, creation and end time of deliveries that ended in `(from, to]`.
    pub async fn ended_deliveries(
        &self,
        from: Moment,
        to: Moment,
    ) -> Result<Vec<(String, DeliveryStatus, Moment, Moment)>> {
        let text = "SELECT channel, status, made_at, due_at FROM deliveries
                    WHERE status IN ('sent', 'failed') AND due_at > $1 AND due_at <= $2";
        sql!(text, from, to).all(&self.reader).await
    }
}
