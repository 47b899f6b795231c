//! The outbox's records: a message queued for one channel, and each attempt to send it.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_model::time::Moment;

use crate::{Addressee, Content, Message, Reason};

#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    /// The sequence number.
    pub number: i64,
    /// The dedup key, which every try carries.
    pub key: String,
    pub to: Addressee,
    /// A name from [`Contact::named_channels`](crate::Contact::named_channels). The address is
    /// looked up on each try, so fixing it also fixes pending messages.
    pub channel: String,
    pub message: Arc<Message>,
    pub made_at: Moment,
    pub state: DeliveryState,
    pub tries: u32,
    /// The time of the next try or, if no longer pending, of the end.
    pub due_at: Moment,
    /// Why the last try failed.
    pub error: Option<String>,
    /// The fallback receiver has been given a copy.
    pub fell_back: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryState {
    Pending,
    Sent,
    Failed,
}

/// A line of the delivery log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeliveryAttempt {
    pub delivery: i64,
    /// From 1.
    pub number: u32,
    /// The rate limit key. It is a hash, so it does not reveal the address.
    pub destination: String,
    pub started_at: Moment,
    /// `None` while in flight, or if the process died during the attempt.
    pub ended_at: Option<Moment>,
    pub error: Option<String>,
}

impl Delivery {
    /// Merges in the alerts of a later message, unless this one may already have been seen.
    pub(super) fn merge(&mut self, later: &Message) -> bool {
        let is_same_kind = self.message.undelivered.is_some() == later.undelivered.is_some();
        let (true, Content::Alerts(later)) =
            (is_same_kind && self.tries == 0 && !self.fell_back, &later.content)
        else {
            return false;
        };
        let Content::Alerts(notification) = &mut Arc::make_mut(&mut self.message).content else {
            return false;
        };
        notification.group.retain(|name, value| later.group.get(name) == Some(value));
        notification.alerts.extend(later.alerts.iter().cloned());
        true
    }

    /// Keeps only the latest entry for each alert, after [`Delivery::merge`].
    pub(super) fn drop_outdated(&mut self) {
        let Content::Alerts(notification) = &mut Arc::make_mut(&mut self.message).content else {
            return;
        };
        let mut positions = HashMap::new();
        for mut entry in std::mem::take(&mut notification.alerts) {
            let position = *positions.entry(entry.id.clone()).or_insert(notification.alerts.len());
            match notification.alerts.get_mut(position) {
                Some(earlier) => {
                    if entry.ended_at == earlier.ended_at {
                        entry.news = entry.news.max(earlier.news);
                    }
                    *earlier = entry;
                }
                None => notification.alerts.push(entry),
            }
        }
        notification.reason =
            notification.alerts.iter().filter_map(|entry| entry.news).max().unwrap_or(Reason::New);
    }
}
