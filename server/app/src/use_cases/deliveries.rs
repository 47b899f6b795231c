//! The delivery log.

use landfall_alerting::Content;
use landfall_store::{DeliveryFilter, DeliveryStatus};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::access::policy::Viewer;
use crate::{AppError, Call, Page, Paging, Result};

const MAX_TRIES_SHOWN: u32 = 10;

/// A message to one contact through one channel.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    pub id: i64,
    pub dedup_key: String,
    /// `owner:NAME` or `receiver:NAME`.
    pub to: String,
    pub channel: String,
    /// `new`, `worse`, `escalated`, `repeat`, `recovered`, `replaced` or `report`.
    pub reason: String,
    /// The ids of the alerts in the message.
    pub alerts: Vec<String>,
    /// For a copy sent to the fallback, the original recipient.
    pub meant_for: Option<String>,
    /// `pending`, `sent` or `failed`.
    pub status: String,
    #[schema(format = DateTime)]
    pub created_at: String,
    #[schema(format = DateTime)]
    pub ended_at: Option<String>,
    pub tries: u32,
    /// Why the last try failed.
    pub error: Option<String>,
    /// The last ten tries, newest first.
    pub log: Vec<DeliveryTry>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeliveryTry {
    #[schema(format = DateTime)]
    pub started_at: String,
    /// Null while the try is in progress, or if the node stopped during it.
    #[schema(format = DateTime)]
    pub ended_at: Option<String>,
    pub error: Option<String>,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DeliveryQuery {
    /// `pending`, `sent` or `failed`.
    pub status: Option<String>,
    pub dedup_key: Option<String>,
}

pub async fn list_deliveries(
    call: &Call<Viewer>,
    DeliveryQuery { status, dedup_key }: DeliveryQuery,
    paging: Paging,
) -> Result<Page<Delivery>> {
    let status = status.map(|word| word.parse()).transpose();
    let status = status.map_err(|error| AppError::invalid(format!("status: {error}")))?;
    let filter = DeliveryFilter { status, dedup_key, before: paging.after()? };
    let records = call.store().deliveries(&filter, paging.fetch_limit()).await?;
    let Page { items: records, next } = paging.page(records, |delivery| delivery.id);
    let (view, mut items) = (call.view(), Vec::new());
    for record in records {
        let log = call.store().tries_of(record.id, MAX_TRIES_SHOWN).await?.into_iter();
        let log = log.map(|record| DeliveryTry {
            started_at: view.time(record.started_at),
            ended_at: record.ended_at.map(|end| view.time(end)),
            error: record.error,
        });
        let (status, delivery) = (record.status, landfall_notifier::delivery(record)?);
        let undelivered = delivery.message.undelivered.as_ref();
        items.push(Delivery {
            id: delivery.number,
            dedup_key: delivery.key,
            to: delivery.to.to_string(),
            channel: delivery.channel,
            reason: match &delivery.message.content {
                Content::Alerts(notice) => notice.reason.as_str().to_owned(),
                Content::Report(_) => "report".to_owned(),
            },
            alerts: delivery.message.alerts().iter().map(|entry| entry.id.clone()).collect(),
            meant_for: undelivered.map(|original| original.to.to_string()),
            status: status.to_string(),
            created_at: view.time(delivery.made_at),
            ended_at: (status != DeliveryStatus::Pending).then(|| view.time(delivery.due_at)),
            tries: delivery.tries,
            error: delivery.error,
            log: log.collect(),
        });
    }
    Ok(Page { items, next })
}
