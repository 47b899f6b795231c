//! A project's validated alerting settings.

use std::collections::BTreeMap;

use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::tz::TimeZone;
use landfall_connections::SecretSource;
use landfall_model::time::{Millis, Moment};

use crate::channels::Smtp;
use crate::{Addressee, Channel, DueReport, Escalation, Language, ReportKind, Route, Templates};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The service's external URL, with no trailing slash. Without it, messages have no links.
    pub url: Option<String>,
    pub smtp: Option<Smtp>,
    pub contacts: BTreeMap<Addressee, Contact>,
    pub route: Route,
    /// Receives alerts that would reach nobody, and a copy of undeliverable messages.
    pub fallback: Option<Addressee>,
    /// How long a message waits on a failing channel before the fallback gets its copy.
    pub fallback_after: Millis,
    pub give_up_after: Millis,
    /// How long resolved alerts, ended silences and the delivery log are kept.
    pub retention: Millis,
    pub templates: Templates,
}

/// An owner or a receiver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contact {
    pub channels: Vec<Channel>,
    pub language: Language,
    pub zone: TimeZone,
    pub send_resolved: bool,
    pub quiet_hours: Option<QuietHours>,
    pub on_call: Option<Rotation>,
    pub escalate: Vec<Escalation>,
    pub reports: Vec<ReportTimes>,
}

/// Local times between which only critical alerts are sent. They may span midnight.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuietHours {
    pub from: Time,
    pub to: Time,
    /// Days that are quiet from start to end.
    pub all_day: Vec<Weekday>,
}

/// An on-call rotation. Shifts follow local time, so handovers do not move with DST.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rotation {
    pub members: Vec<Addressee>,
    /// When a shift of the first member begins.
    pub start: DateTime,
    pub shift: Millis,
}

/// When a contact wants a report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReportTimes {
    pub kind: ReportKind,
    pub times: Vec<Time>,
    /// Empty means every day.
    pub days: Vec<Weekday>,
    /// Empty means all owners.
    pub owners: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            url: None,
            smtp: None,
            contacts: BTreeMap::new(),
            route: Route::default(),
            fallback: None,
            fallback_after: Millis::minutes(5),
            give_up_after: Millis::days(1),
            retention: Millis::days(90),
            templates: Templates::default(),
        }
    }
}

impl Default for Contact {
    fn default() -> Self {
        Self {
            channels: Vec::new(),
            language: Language::default(),
            zone: TimeZone::UTC,
            send_resolved: true,
            quiet_hours: None,
            on_call: None,
            escalate: Vec::new(),
            reports: Vec::new(),
        }
    }
}

impl Config {
    /// Returns the sources of all configured secrets.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretSource> {
        let channels = self.contacts.values().flat_map(|contact| &contact.channels);
        channels.flat_map(Channel::secrets).chain(self.smtp.iter().flat_map(|smtp| &smtp.password))
    }

    /// The latest report of each kind that each contact asked for, unless it is too old to send.
    pub fn reports_at(&self, now: Moment) -> Vec<DueReport> {
        let wanted = self.contacts.iter().flat_map(|(to, contact)| {
            contact.reports.iter().map(move |times| (to, &contact.zone, times))
        });
        let due = wanted.filter_map(|(to, zone, times)| {
            let (name, useful_for) = match times.kind {
                ReportKind::Digest => ("digest", Millis::hours(2)),
                ReportKind::Weekly => ("weekly", Millis::days(1)),
            };
            let at = times.latest(zone, now).filter(|at| now - *at < useful_for)?;
            let key = format!("{name}/{to}/{}", at.timestamp());
            let owners = times.owners.clone();
            Some(DueReport { kind: times.kind, key, to: to.clone(), owners, at })
        });
        due.collect()
    }
}

impl Contact {
    /// Each channel with its name: `slack`, then `slack#2` for a second of that kind.
    pub fn named_channels(&self) -> impl Iterator<Item = (String, &Channel)> {
        self.channels.iter().enumerate().map(|(index, channel)| {
            let kind = channel.kind();
            match self.channels[..index].iter().filter(|other| other.kind() == kind).count() {
                0 => (kind.to_owned(), channel),
                earlier => (format!("{kind}#{}", earlier + 1), channel),
            }
        })
    }

    pub fn channel(&self, name: &str) -> Option<&Channel> {
        self.named_channels().find(|(own, _)| own == name).map(|(_, channel)| channel)
    }

    pub fn is_quiet(&self, now: Moment) -> bool {
        let Some(QuietHours { from, to, all_day }) = &self.quiet_hours else { return false };
        let local = self.zone.to_datetime(now.timestamp());
        let (has_begun, is_before_end) = (*from <= local.time(), local.time() < *to);
        all_day.contains(&local.weekday())
            || if from <= to { has_begun && is_before_end } else { has_begun || is_before_end }
    }

    pub fn on_duty(&self, now: Moment) -> Option<&Addressee> {
        let Rotation { members, start, shift } = self.on_call.as_ref()?;
        let elapsed = self.zone.to_datetime(now.timestamp()).duration_since(*start).as_millis();
        let turn = elapsed.checked_div_euclid(shift.0.into())?;
        members.get(turn.checked_rem_euclid(members.len() as i128)? as usize)
    }
}

impl ReportTimes {
    fn latest(&self, zone: &TimeZone, now: Moment) -> Option<Moment> {
        let dates = std::iter::successors(Some(now.date(zone)), |date| date.yesterday().ok());
        let is_chosen = |date: &Date| self.days.is_empty() || self.days.contains(&date.weekday());
        let local = dates.take(3).filter(is_chosen).flat_map(|date| {
            self.times
                .iter()
                .filter_map(move |time| zone.to_timestamp(date.to_datetime(*time)).ok())
        });
        local.map(Moment::from).filter(|at| *at <= now).max()
    }
}
