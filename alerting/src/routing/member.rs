//! An alert as one contact's group holds it.

use landfall_model::time::{Millis, Moment};

use super::tracked::{NotifiedContact, Tracked};
use crate::{Grouping, Readers, Reason};

pub(super) struct Member<'a> {
    pub tracked: &'a Tracked,
    pub grouping: &'a Grouping,
    pub reason_to_send: Option<Reason>,
    /// Set if the reason is only for one kind of reader.
    pub only_for: Option<Readers>,
    pub notified: Option<&'a NotifiedContact>,
}

impl Member<'_> {
    /// `last_sent` is the time of the group's last message.
    pub fn is_due(&self, last_sent: Option<Moment>, now: Moment) -> bool {
        let Grouping { group_wait, group_interval, .. } = *self.grouping;
        let is_interval_over = last_sent.is_none_or(|sent| sent + group_interval <= now);
        match self.reason_to_send {
            None => false,
            Some(Reason::Escalated) => true,
            Some(Reason::New) => {
                // After the clock has stepped back, the group interval could outlast the alert.
                let extra_wait = if is_interval_over { Millis::ZERO } else { group_interval };
                self.tracked.since + group_wait + extra_wait <= now
            }
            Some(_) => is_interval_over,
        }
    }

    pub fn is_news_for_people(&self) -> bool {
        self.reason_to_send.is_some_and(|reason| reason != Reason::Replaced)
            && self.only_for != Some(Readers::Programs)
    }
}
