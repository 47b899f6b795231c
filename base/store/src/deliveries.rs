//! The alert outbox: deliveries, their send attempts, and which reports have been sent.

use landfall_model::time::Moment;
use sqlx::AnyConnection;

use crate::statement::{dedup_keep_last, insert};
use crate::{Result, Store};

landfall_model::named_enum! {
    pub enum DeliveryStatus {
        Pending,
        Sent,
        Failed,
    }
}

stored_by_name!(DeliveryStatus);

record! {
    /// A message for one recipient on one channel.
    pub struct DeliveryRecord {
        pub id: i64,
        pub dedup_key: String,
        pub recipient: String,
        pub channel: String,
        pub made_at: Moment,
        pub status: DeliveryStatus,
        pub tries: u32,
        /// The time of the next try or, once no longer pending, when the delivery ended.
        pub due_at: Moment,
        pub error: Option<String>,
        pub fell_back: bool,
        /// JSON.
        pub message: String,
    }
}

record! {
    pub struct DeliveryTryRecord {
        pub delivery: i64,
        pub number: u32,
        pub destination: String,
        pub started_at: Moment,
        pub ended_at: Option<Moment>,
        pub error: Option<String>,
    }
}

#[derive(Clone, Debug, Default)]
pub struct DeliveryFilter {
    pub status: Option<DeliveryStatus>,
    pub dedup_key: Option<String>,
    pub before: Option<i64>,
}

impl Store {
    /// Newest first.
    pub async fn deliveries(
        &self,
        filter: &DeliveryFilter,
        limit: u32,
    ) -> Result<Vec<DeliveryRecord>> {
        sql!("FROM deliveries WHERE true")
            .and("status = ?", filter.status)
            .and("dedup_key = ?", filter.dedup_key.as_ref())
            .and("id < ?", filter.before)
            .then("ORDER BY id DESC LIMIT ?", limit)
            .selecting::<DeliveryRecord>()
            .all(&self.reader)
            .await
    }

    pub async fn last_delivery(&self) -> Result<i64> {
        let query = sql!("SELECT coalesce(max(id), 0) FROM deliveries");
        query.one(&self.reader).await.map(|(id,)| id)
    }

    /// Returns a delivery's latest send attempts, newest first.
    pub async fn tries_of(&self, delivery: i64, limit: u32) -> Result<Vec<DeliveryTryRecord>> {
        let text = "FROM delivery_tries WHERE delivery = $1 ORDER BY number DESC LIMIT $2";
        sql!(text, delivery, limit).selecting::<DeliveryTryRecord>().all(&self.reader).await
    }

    pub async fn tries_since(&self, since: Moment) -> Result<Vec<DeliveryTryRecord>> {
        let query = sql!("FROM delivery_tries WHERE started_at >= $1 ORDER BY started_at", since);
        query.selecting::<DeliveryTryRecord>().all(&self.reader).await
    }

    pub async fn is_report_sent(&self, key: &str) -> Result<bool> {
        let query = sql!("SELECT sent_at FROM sent_reports WHERE report_key = $1", key);
        Ok(query.first::<(Moment,)>(&self.reader).await?.is_some())
    }

    /// Returns the link signing key, if there is one.
    pub async fn link_key(&self) -> Result<Option<String>> {
        Ok(sql!("SELECT secret FROM link_keys").first(&self.reader).await?.map(|(key,)| key))
    }

    /// Returns the key that signs links, storing `fresh` if there is none.
    pub async fn ensure_link_key(&self, fresh: &str) -> Result<String> {
        let text = "INSERT INTO link_keys (id, secret) VALUES (1, $1)
                    ON CONFLICT (id) DO UPDATE SET id = 1 RETURNING secret";
        sql!(text, fresh).one(&self.writer).await.map(|(key,)| key)
    }
}

pub(crate) async fn put(
    connection: &mut AnyConnection,
    deliveries: Vec<DeliveryRecord>,
    tries: Vec<DeliveryTryRecord>,
    reports: Vec<(String, Moment)>,
) -> Result<()> {
    let replace = "ON CONFLICT (id) DO UPDATE
                   SET status = excluded.status, tries = excluded.tries, due_at = excluded.due_at,
                       error = excluded.error, fell_back = excluded.fell_back,
                       message = excluded.message";
    insert(connection, "deliveries", &dedup_keep_last(deliveries, |delivery| delivery.id), replace)
        .await?;
    let replace = "ON CONFLICT (delivery, number) DO UPDATE
                   SET ended_at = excluded.ended_at, error = excluded.error";
    let tries = dedup_keep_last(tries, |record| (record.delivery, record.number));
    insert(connection, "delivery_tries", &tries, replace).await?;
    for (key, at) in reports {
        let text = "INSERT INTO sent_reports (report_key, sent_at) VALUES ($1, $2)";
        sql!(text, key, at).run(&mut *connection).await?;
    }
    Ok(())
}
