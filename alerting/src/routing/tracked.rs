//! What is remembered of one alert, from when it fires until everyone has heard of its end.

use landfall_scheduler::time::Moment;
use serde::{Deserialize, Serialize};

use crate::alert::short_hash;
use crate::{Addressee, Alert, Entry, Reason, Severity};

/// These records are the router's whole state. They name contacts and not routes, so that a changed
/// tree neither repeats a message nor forgets a recovery.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tracked {
    /// An alert that fires again after its end was told has a new id.
    pub id: String,
    pub alert: Alert,
    pub since: Moment,
    pub ended_at: Option<Moment>,
    /// It ended because another alert took its place.
    pub replaced: bool,
    pub worst_severity: Severity,
    pub worst_level: u32,
    /// How many times it has got much worse.
    pub worsenings: u32,
    /// Those who know that it fires.
    pub told: Vec<Told>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Told {
    pub to: Addressee,
    pub first_at: Moment,
    pub last_at: Moment,
    pub worsenings: u32,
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

    /// Whether it fires, or someone has yet to hear that it has ended.
    pub fn is_open(&self) -> bool {
        self.ended_at.is_none() || !self.told.is_empty()
    }

    pub(super) fn restate(&mut self, alert: Alert) {
        if alert.severity() > self.worst_severity || alert.level() > self.worst_level {
            self.worsenings += 1;
        }
        self.worst_severity = self.worst_severity.max(alert.severity());
        self.worst_level = self.worst_level.max(alert.level());
        (self.alert, self.ended_at, self.replaced) = (alert, None, false);
    }

    pub(super) fn told_to(&self, to: &Addressee) -> Option<&Told> {
        self.told.iter().find(|told| told.to == *to)
    }

    pub(super) fn note_told(&mut self, to: &Addressee, now: Moment) {
        let first_at = self.told_to(to).map_or(now, |told| told.first_at);
        self.told.retain(|told| told.to != *to);
        if self.ended_at.is_none() {
            let worsenings = self.worsenings;
            self.told.push(Told { to: to.clone(), first_at, last_at: now, worsenings });
        }
    }

    pub(super) fn entry(&self, news: Option<Reason>, acknowledged_by: Option<String>) -> Entry {
        let Self { id, alert, since, ended_at, .. } = self;
        let (id, alert, since, ended_at) = (id.clone(), alert.clone(), *since, *ended_at);
        Entry { id, alert, since, ended_at, news, acknowledged_by }
    }
}
