//! Alerts, acknowledgements, and the transaction that commits alerting changes.

use std::collections::{BTreeMap, BTreeSet};

use landfall_model::time::Moment;

use crate::incidents::{self, MAX_COMMENTS_CHARS};
use crate::statement::{dedup_keep_last, insert};
use crate::{DeliveryRecord, DeliveryTryRecord, IncidentKey, Result, Store, Term, deliveries};

const BATCH_SIZE: u32 = 1000;

record! {
    pub struct AlertRecord {
        pub id: String,
        pub labels: BTreeMap<String, String>,
        pub annotations: BTreeMap<String, String>,
        pub since: Moment,
        pub ended_at: Option<Moment>,
        /// The alert is firing, or a recipient has not yet been notified that it resolved.
        pub is_open: bool,
        /// Which notifications each recipient has been sent.
        pub routing: serde_json::Value,
    }
}

record! {
    pub struct Acknowledgement {
        pub alert: String,
        pub made_at: Moment,
        pub made_by: String,
        pub comment: String,
    }
}

/// Records to upsert in one transaction. If two have the same key, the later one wins.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AlertChanges {
    pub alerts: Vec<AlertRecord>,
    pub deliveries: Vec<DeliveryRecord>,
    pub tries: Vec<DeliveryTryRecord>,
    /// The keys of reports that are now in the outbox.
    pub reports: Vec<(String, Moment)>,
    /// The incidents about which a message is now in the outbox.
    pub told: BTreeMap<IncidentKey, Moment>,
}

impl Store {
    /// Stores the changes durably, unless the term is over.
    pub async fn commit_alerts(&self, term: Term, changes: AlertChanges) -> Result<()> {
        let AlertChanges { alerts, deliveries, tries, reports, told } = changes;
        let mut transaction = self.begin_with_idle_timeout(term).await?;
        let replace = "ON CONFLICT (id) DO UPDATE
                       SET labels = excluded.labels, annotations = excluded.annotations,
                           ended_at = excluded.ended_at, is_open = excluded.is_open,
                           routing = excluded.routing";
        insert(
            &mut transaction,
            "alerts",
            &dedup_keep_last(alerts, |alert| alert.id.clone()),
            replace,
        )
        .await?;
        deliveries::put(&mut transaction, deliveries, tries, reports).await?;
        incidents::note_told(&mut transaction, &told).await?;
        self.commit_fenced(term, transaction).await
    }

    pub async fn open_alerts(&self) -> Result<Vec<AlertRecord>> {
        sql!("FROM alerts WHERE is_open = 1").selecting::<AlertRecord>().all(&self.reader).await
    }

    /// Returns what a silence can match of each firing alert: its labels and, if it is in an
    /// incident, its annotations. The rest would take long to read in a storm.
    pub async fn firing_labels(&self) -> Result<Vec<[BTreeMap<String, String>; 2]>> {
        let text = r#"SELECT labels,
                             CASE WHEN annotations LIKE '%"incident":%' THEN annotations ELSE '{}' END
                      FROM alerts WHERE is_open = 1 AND ended_at IS NULL"#;
        let rows: Vec<(_, _)> = sql!(text).all(&self.reader).await?;
        Ok(rows.into_iter().map(Into::into).collect())
    }

    /// Returns the alerts that ended at or after `since`.
    pub async fn ended_alerts(&self, since: Moment) -> Result<Vec<AlertRecord>> {
        let query = sql!("FROM alerts WHERE is_open IN (0, 1) AND ended_at >= $1", since);
        query.selecting::<AlertRecord>().all(&self.reader).await
    }

    pub async fn alert(&self, id: &str) -> Result<Option<AlertRecord>> {
        sql!("FROM alerts WHERE id = $1", id).selecting::<AlertRecord>().first(&self.reader).await
    }

    /// Lists firing alerts, ended alerts or both, newest first.
    pub async fn alerts(
        &self,
        firing: Option<bool>,
        before: Option<(Moment, &str)>,
        limit: u32,
    ) -> Result<Vec<AlertRecord>> {
        let state = match firing {
            Some(true) => "is_open = 1 AND ended_at IS NULL",
            Some(false) => "ended_at IS NOT NULL",
            None => "true",
        };
        let (since, id) = before.unwrap_or((Moment(i64::MAX), ""));
        let text = format!(
            "FROM alerts WHERE {state} AND (since, id) < ($1, $2)
             ORDER BY since DESC, id DESC LIMIT $3"
        );
        sql!(text, since, id, limit).selecting::<AlertRecord>().all(&self.reader).await
    }

    /// Acknowledges the given alerts that are still firing, and their incidents. A later
    /// acknowledgement adds only its comment, as a `name: comment` line.
    pub async fn acknowledge(
        &self,
        alerts: &[String],
        by: &str,
        comment: &str,
        now: Moment,
    ) -> Result<()> {
        let text = "INSERT INTO acknowledgements (alert, made_at, made_by, comment)
                    VALUES ($1, $2, $3, $4)
                    ON CONFLICT (alert) DO UPDATE
                    SET comment = acknowledgements.comment
                        || CASE WHEN acknowledgements.comment = '' THEN '' ELSE $5 END || $6
                    WHERE $4 NOT IN ('', acknowledgements.comment)
                      AND length(acknowledgements.comment) < $7";
        // Sorted, so that concurrent requests cannot deadlock.
        let alerts: BTreeSet<&String> = alerts.iter().collect();
        let mut transaction = self.begin().await?;
        let (line, mut affected) = (format!("{by}: {comment}"), BTreeSet::new());
        for alert in alerts {
            let firing = sql!("FROM alerts WHERE id = $1 AND ended_at IS NULL", alert);
            let firing = firing.selecting::<AlertRecord>().first(&mut *transaction).await?;
            let Some(AlertRecord { mut labels, annotations, .. }) = firing else { continue };
            let upsert = sql!(text, alert, now, by, comment, "\n", line, MAX_COMMENTS_CHARS);
            upsert.run(&mut *transaction).await?;
            let incident = annotations.get("incident").and_then(|id| id.parse().ok());
            let owner = labels.remove("owner").unwrap_or_default();
            affected.extend(incident.map(|id| (IncidentKey(id), owner)));
        }
        for (id, owner) in affected {
            incidents::note_acknowledged(&mut transaction, id, &owner, (by, comment), now).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn acknowledgement(&self, alert: &str) -> Result<Option<Acknowledgement>> {
        let query = sql!("FROM acknowledgements WHERE alert = $1", alert);
        query.selecting::<Acknowledgement>().first(&self.reader).await
    }

    pub async fn open_acknowledgements(&self) -> Result<Vec<Acknowledgement>> {
        let query = sql!("FROM acknowledgements JOIN alerts ON id = alert WHERE is_open = 1");
        query.selecting::<Acknowledgement>().all(&self.reader).await
    }

    /// Deletes one batch of alerting rows older than `cutoff`. Returns whether any were deleted.
    pub async fn prune_alerts(&self, term: Term, cutoff: Moment) -> Result<bool> {
        let (mut transaction, mut removed) = (self.begin_with_idle_timeout(term).await?, 0);
        for (table, key, condition) in [
            ("alerts", "id", "is_open = 0 AND ended_at < $1"),
            ("deliveries", "id", "status IN ('sent', 'failed') AND due_at < $1"),
            ("silences", "id", "ends_at < $1"),
            // Kept 35 days longer, so that a short retention never causes a report to be resent.
            ("sent_reports", "report_key", "sent_at < $1 - 3024000000"),
        ] {
            let text = format!(
                "DELETE FROM {table}
                 WHERE {key} IN (SELECT {key} FROM {table} WHERE {condition} LIMIT $2)"
            );
            removed += sql!(text, cutoff, BATCH_SIZE).run(&mut *transaction).await?;
        }
        self.commit_fenced(term, transaction).await?;
        Ok(removed > 0)
    }

    /// Waits for any in-flight commit to finish, so that later reads see its outcome.
    pub async fn wait_for_alert_commits(&self, term: Term) -> Result<()> {
        let mut transaction = self.begin_with_idle_timeout(term).await?;
        sql!("UPDATE lease SET epoch = epoch").run(&mut *transaction).await?;
        self.commit_fenced(term, transaction).await
    }
}
