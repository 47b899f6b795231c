//! Converts alerting state to and from store records.

use std::sync::Arc;

use landfall_alerting::{
    Addressee, Alert, Delivery, DeliveryAttempt, DeliveryState, Muting, NotifiedContact, Severity,
    Silence, Tracked,
};
use landfall_model::time::Moment;
use landfall_store::{
    AlertRecord, DeliveryRecord, DeliveryStatus, DeliveryTryRecord, Result, SilenceRecord, Store,
    StoreError,
};
use serde::{Deserialize, Serialize};

/// The part of an alert's record that only the router reads.
#[derive(Serialize, Deserialize)]
struct Routing {
    replaced: bool,
    worst_severity: Severity,
    worst_level: u32,
    worsenings: u32,
    told: Vec<NotifiedContact>,
}

fn unreadable(cause: impl ToString) -> StoreError {
    StoreError::Unreadable(cause.to_string())
}

pub(crate) fn alert_record(tracked: Tracked) -> AlertRecord {
    let is_open = tracked.is_open();
    let Tracked { replaced, worst_severity, worst_level, worsenings, told, .. } = tracked;
    let routing = Routing { replaced, worst_severity, worst_level, worsenings, told };
    AlertRecord {
        id: tracked.id,
        labels: Arc::unwrap_or_clone(tracked.alert.labels),
        annotations: Arc::unwrap_or_clone(tracked.alert.annotations),
        since: tracked.since,
        ended_at: tracked.ended_at,
        is_open,
        routing: serde_json::json!(routing),
    }
}

pub fn tracked(record: AlertRecord) -> Result<Tracked> {
    let AlertRecord { id, labels, annotations, since, ended_at, routing, .. } = record;
    let Routing { replaced, worst_severity, worst_level, worsenings, told } =
        serde_json::from_value(routing).map_err(unreadable)?;
    let alert = Alert::from_parts(labels, annotations);
    Ok(Tracked {
        id,
        alert,
        since,
        ended_at,
        replaced,
        worst_severity,
        worst_level,
        worsenings,
        told,
    })
}

pub(crate) fn delivery_record(delivery: Delivery) -> DeliveryRecord {
    DeliveryRecord {
        id: delivery.number,
        dedup_key: delivery.key,
        recipient: delivery.to.to_string(),
        channel: delivery.channel,
        made_at: delivery.made_at,
        status: match delivery.state {
            DeliveryState::Pending => DeliveryStatus::Pending,
            DeliveryState::Sent => DeliveryStatus::Sent,
            DeliveryState::Failed => DeliveryStatus::Failed,
        },
        tries: delivery.tries,
        due_at: delivery.due_at,
        error: delivery.error,
        fell_back: delivery.fell_back,
        message: serde_json::to_string(&delivery.message).expect("a message has only text keys"),
    }
}

pub fn delivery(record: DeliveryRecord) -> Result<Delivery> {
    Ok(Delivery {
        number: record.id,
        key: record.dedup_key,
        to: match record.recipient.split_once(':') {
            Some(("owner", name)) => Addressee::Owner(name.to_owned()),
            Some(("receiver", name)) => Addressee::Receiver(name.to_owned()),
            _ => return Err(unreadable("a recipient of an unknown kind")),
        },
        channel: record.channel,
        message: Arc::new(serde_json::from_str(&record.message).map_err(unreadable)?),
        made_at: record.made_at,
        state: match record.status {
            DeliveryStatus::Pending => DeliveryState::Pending,
            DeliveryStatus::Sent => DeliveryState::Sent,
            DeliveryStatus::Failed => DeliveryState::Failed,
        },
        tries: record.tries,
        due_at: record.due_at,
        error: record.error,
        fell_back: record.fell_back,
    })
}

pub(crate) fn try_record(attempt: DeliveryAttempt) -> DeliveryTryRecord {
    let DeliveryAttempt { delivery, number, destination, started_at, ended_at, error } = attempt;
    DeliveryTryRecord { delivery, number, destination, started_at, ended_at, error }
}

pub(crate) fn delivery_attempt(record: DeliveryTryRecord) -> DeliveryAttempt {
    let DeliveryTryRecord { delivery, number, destination, started_at, ended_at, error } = record;
    DeliveryAttempt { delivery, number, destination, started_at, ended_at, error }
}

/// The silences that have not ended, and the acknowledgements of open alerts.
pub async fn muting(store: &Store, now: Moment) -> Result<Muting> {
    let silences = store.silences(now, None, u32::MAX).await?.into_iter().map(silence);
    let acknowledgements = store.open_acknowledgements().await?.into_iter();
    Ok(Muting {
        silences: silences.collect::<Result<_>>()?,
        acknowledged: acknowledgements.map(|ack| (ack.alert, ack.made_by)).collect(),
    })
}

pub fn silence(record: SilenceRecord) -> Result<Silence> {
    let SilenceRecord { id, matchers, starts_at, ends_at, .. } = record;
    let matchers = matchers.iter().map(|text| text.parse().map_err(unreadable));
    Ok(Silence { id: id.0, matchers: matchers.collect::<Result<_>>()?, starts_at, ends_at })
}
