//! The router's state for one alert, from when it fires until its recovery has been sent.

use landfall_model::time::Moment;
use serde::{Deserialize, Serialize};

use crate::alert::short_hash;
use crate::{Addressee, Alert, Entry, Readers, Reason, Severity};

/// The router's state for one alert. It refers to contacts, not routes, so that changing the routes
/// neither repeats a message nor loses a recovery.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tracked {
    /// An alert that fires again after its recovery was sent gets a new id.
    pub id: String,
    pub alert: Alert,
    pub since: Moment,
    pub ended_at: Option<Moment>,
    /// The alert ended because another replaced it.
    pub replaced: bool,
    pub worst_severity: Severity,
    pub worst_level: u32,
    /// How many times the severity or level has reached a new maximum.
    pub worsenings: u32,
    /// The contacts notified that the alert is firing.
    pub told: Vec<NotifiedContact>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NotifiedContact {
    pub to: Addressee,
    pub first_at: Moment,
    pub last_at: Moment,
    pub worsenings: u32,
    /// The last message for people that listed the alert.
    #[serde(default)]
    pub briefing: Option<Briefing>,
    /// Programs know that the alert has ended, and people wait for the rest of its incident.
    #[serde(default)]
    pub is_end_held: bool,
    /// The contact knows only of an earlier occurrence.
    #[serde(default)]
    pub has_recurred: bool,
}

/// How much people have been told of an incident.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Briefing {
    /// `None` if the alert was in no incident yet.
    pub incident: Option<String>,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Warning,
    Critical,
    Missed,
}

impl Tracked {
    pub(super) fn new(alert: Alert, now: Moment) -> Self {
        Self {
            id: short_hash([&*alert.fingerprint(), &now.0.to_string()]),
            since: now,
            ended_at: None,
            replaced: false,
            worst_severity: alert.severity(),
            worst_level: alert.level(),
            worsenings: 0,
            told: Vec::new(),
            alert,
        }
    }

    /// Returns whether the alert fires, or a recovery has yet to be sent.
    pub fn is_open(&self) -> bool {
        self.ended_at.is_none() || !self.told.is_empty()
    }

    pub(super) fn update(&mut self, alert: Alert) {
        if alert.severity() > self.worst_severity || alert.level() > self.worst_level {
            self.worsenings += 1;
        }
        self.worst_severity = self.worst_severity.max(alert.severity());
        self.worst_level = self.worst_level.max(alert.level());
        (self.alert, self.ended_at, self.replaced) = (alert, None, false);
    }

    pub(super) fn notified_contact(&self, to: &Addressee) -> Option<&NotifiedContact> {
        self.told.iter().find(|contact| contact.to == *to)
    }

    /// Closes the record, and returns that of a new occurrence. The contacts are carried over, so
    /// that they get a recovery even if the new occurrence is never sent.
    pub(super) fn recur(&mut self, alert: Alert, now: Moment) -> Self {
        self.ended_at = self.ended_at.or(Some(now.max(self.since)));
        let told = std::mem::take(&mut self.told).into_iter().map(|contact| NotifiedContact {
            first_at: now,
            worsenings: 0,
            has_recurred: true,
            ..contact
        });
        Self { told: told.collect(), ..Self::new(alert, now.max(Moment(self.since.0 + 1))) }
    }

    /// `briefing` is `None` if people did not see the entry.
    pub(super) fn record_notified(
        &mut self,
        to: &Addressee,
        entry: &Entry,
        briefing: Option<Briefing>,
        now: Moment,
    ) {
        let earlier = self.told.extract_if(.., |contact| contact.to == *to).next();
        let is_end_held = self.ended_at.is_some() && entry.only_for == Some(Readers::Programs);
        if self.ended_at.is_none() || is_end_held {
            self.told.push(NotifiedContact {
                to: to.clone(),
                first_at: earlier.as_ref().map_or(now, |contact| contact.first_at),
                last_at: now,
                worsenings: self.worsenings,
                briefing: briefing.or(earlier.and_then(|contact| contact.briefing)),
                is_end_held,
                has_recurred: false,
            });
        }
    }

    pub(super) fn entry(&self, news: Option<Reason>, acknowledged_by: Option<String>) -> Entry {
        let Self { id, alert, since, ended_at, .. } = self;
        let (id, alert, since, ended_at) = (id.clone(), alert.clone(), *since, *ended_at);
        Entry { id, alert, since, ended_at, news, only_for: None, acknowledged_by }
    }
}
