//! Message content as data. It is stored in the outbox, and rendered when it is sent.

use landfall_model::time::{Millis, Moment};
use serde::{Deserialize, Serialize};

use crate::alert::short_hash;
use crate::{Addressee, Alert, AlertKind, Labels, Report, Severity, annotation, catalogue, label};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub content: Content,
    /// Set on the copy that the fallback receiver gets.
    pub undelivered: Option<Undelivered>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Alerts(Notification),
    Report(Report),
}

/// The router's decision to notify one contact of one group of alerts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notification {
    pub key: String,
    pub to: Addressee,
    pub reason: Reason,
    /// The labels that the alerts were grouped by.
    pub group: Labels,
    pub alerts: Vec<Entry>,
}

/// Why a notification is sent. If several reasons apply, the last in this list wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// Another alert replaced this one. Only programs are notified.
    Replaced,
    Repeat,
    Recovered,
    Worse,
    New,
    Escalated,
}

/// An alert in a notification.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    pub alert: Alert,
    pub since: Moment,
    pub ended_at: Option<Moment>,
    /// Why the alert is sent. `None` if it is only listed with the rest of its group.
    pub news: Option<Reason>,
    /// Set if `news` is only for one kind of reader.
    #[serde(default)]
    pub only_for: Option<Readers>,
    pub acknowledged_by: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Readers {
    People,
    Programs,
}

/// The intended recipient of an undelivered message, and the error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Undelivered {
    pub to: Addressee,
    pub channel: String,
    pub error: String,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Replaced => "replaced",
            Self::Repeat => "repeat",
            Self::Recovered => "recovered",
            Self::Worse => "worse",
            Self::New => "new",
            Self::Escalated => "escalated",
        }
    }
}

impl From<Content> for Message {
    fn from(content: Content) -> Self {
        Self { content, undelivered: None }
    }
}

impl Message {
    /// Empty for a report.
    pub fn alerts(&self) -> &[Entry] {
        match &self.content {
            Content::Alerts(notification) => &notification.alerts,
            Content::Report(_) => &[],
        }
    }

    pub fn firing(&self) -> impl Iterator<Item = &Entry> {
        self.alerts().iter().filter(|entry| entry.ended_at.is_none())
    }

    /// Returns whether the message notifies of a firing alert, and so should mention people.
    pub(crate) fn calls_for_action(&self) -> bool {
        self.firing().any(|entry| entry.news.is_some())
    }
}

impl Notification {
    /// Creates a sample notification, for testing a channel or a template.
    pub fn test(to: Addressee, now: Moment) -> Self {
        let alert = Alert::of_kind(AlertKind::TestAlert, Severity::Info)
            .about("example", "report")
            .with_label(label::OWNER, to.name())
            .with_text(annotation::SUMMARY, catalogue::test_message())
            .with_time(annotation::DEADLINE, now + Millis::hours(2))
            .with_time(annotation::EXPECTED, now + Millis::hours(1))
            .with(annotation::ON_TIME_PROBABILITY, 0.97);
        let key = short_hash(["test", &to.to_string(), &now.0.to_string()]);
        let news = Some(Reason::New);
        let entry = Entry {
            id: key.clone(),
            alert,
            since: now,
            ended_at: None,
            news,
            only_for: None,
            acknowledged_by: None,
        };
        Self { key, to, reason: Reason::New, group: Labels::new(), alerts: vec![entry] }
    }

    /// Returns the notification as these readers get it, or `None` if it has no news for them.
    pub fn for_readers(&self, readers: Readers) -> Option<Self> {
        let mut own = self.clone();
        own.alerts.retain_mut(|entry| {
            let is_hidden = entry.only_for.take().is_some_and(|only| only != readers)
                || (readers == Readers::People && entry.news == Some(Reason::Replaced));
            entry.news = entry.news.filter(|_| !is_hidden);
            !is_hidden || entry.ended_at.is_none()
        });
        own.reason = own.alerts.iter().filter_map(|entry| entry.news).max()?;
        Some(own)
    }

    /// Returns a copy with only the `wanted` alerts, or `None` if none of them has a reason.
    pub(crate) fn only(&self, wanted: impl Fn(&Entry) -> bool) -> Option<Self> {
        let alerts: Vec<Entry> =
            self.alerts.iter().filter(|entry| wanted(entry)).cloned().collect();
        let reason = alerts.iter().filter_map(|entry| entry.news).max()?;
        let (key, to, group) = (self.key.clone(), self.to.clone(), self.group.clone());
        Some(Self { key, to, reason, group, alerts })
    }

    /// Returns a key shared by all notifications about one group to one contact.
    pub(crate) fn group_key(&self) -> String {
        let labels: Vec<_> =
            self.group.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
        format!("{}:{{{}}}", self.to, labels.join(","))
    }
}
