//! The outbox's records: a message on its way through one channel, and each try at sending it.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_model::time::Moment;

use crate::{Addressee, Content, Message, Reason};

#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    /// Gives the order in which deliveries were made.
    pub number: i64,
    /// The dedup key, which every try carries.
    pub key: String,
    pub to: Addressee,
    /// As [`Contact::named_channels`](crate::Contact::named_channels) names it. Its address is
    /// looked up for each try, so correcting one rescues the messages that wait for it.
    pub channel: String,
    pub message: Arc<Message>,
    pub made_at: Moment,
    pub state: DeliveryState,
    pub tries: u32,
    /// When to try next; or, once it is no longer pending, when it ended.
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
    /// What rate limits are counted by. It does not give away the address.
    pub destination: String,
    pub started_at: Moment,
    /// `None` while it is under way, and for ever if the process died meanwhile.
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
