//! An alert: labels that identify it, and annotations that describe its current state.
//!
//! A message shows its title, its workflow and task, its summary, and then any other labels and
//! annotations as `name: value` lines.

use std::collections::BTreeMap;
use std::sync::Arc;

use landfall_model::time::Moment;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{AlertKind, Text};

pub type Labels = BTreeMap<String, String>;

/// Well-known labels. Others, such as `host` or `queue`, can be used in routes and are shown.
///
/// An alert's identity is all its labels but [`SEVERITY`](label::SEVERITY), [`TABLE`](label::TABLE)
/// and [`ROOT_CAUSE`](label::ROOT_CAUSE), which may change while it fires. So a value that varies
/// belongs in an annotation.
pub mod label {
    /// The name of the [`AlertKind`](crate::AlertKind).
    pub const NAME: &str = "alertname";
    /// `critical`, `warning` or `info`. Only `critical` ignores quiet hours. An increase is resent.
    pub const SEVERITY: &str = "severity";
    /// The team whose contacts are notified.
    pub const OWNER: &str = "owner";
    pub const WORKFLOW: &str = "workflow";
    pub const TASK: &str = "task";
    /// The tables that the task writes, with [`TABLE_SEPARATOR`] between them. A matcher tries each.
    pub const TABLE: &str = "table";
    pub const TABLE_SEPARATOR: &str = ", ";
    /// Identifies the workflow run.
    pub const RUN: &str = "run";
    /// The root cause. Alerts that share it become one message for each owner.
    ///
    /// For a task it is `workflow/task`, and that task's own alerts come first in the message.
    /// Otherwise it is any text, such as `worker:etl-3`. To summarize a resumed workflow's old
    /// runs, share a value such as `resumed:orders`, or raise one alert without [`RUN`] and with a
    /// [`COUNT`](super::annotation::COUNT).
    pub const ROOT_CAUSE: &str = "root_cause";
}

/// Well-known annotations, all optional. Times are RFC 3339, and are shown in the reader's zone.
/// Text is English; `NAME_zh`, if present, is the Chinese version of `NAME`.
pub mod annotation {
    /// One sentence on what happened.
    pub const SUMMARY: &str = "summary";
    pub const DEADLINE: &str = "deadline";
    /// The likeliest landing time.
    pub const EXPECTED: &str = "expected";
    /// The ends of the range around [`EXPECTED`].
    pub const EXPECTED_EARLIEST: &str = "expected_earliest";
    pub const EXPECTED_LATEST: &str = "expected_latest";
    /// From 0 to 1, as is any annotation whose name ends in `probability`.
    pub const ON_TIME_PROBABILITY: &str = "on_time_probability";
    pub const FAILURE_PROBABILITY: &str = "failure_probability";
    /// The cause as text. A downstream owner sees this instead of the upstream's own alert.
    pub const CAUSE: &str = "cause";
    pub const REMEDY: &str = "remedy";
    /// The id of the alert's incident. People get one message for each stage of an incident, and
    /// one when all their alerts in it have ended. Programs get every change.
    pub const INCIDENT: &str = "incident";
    /// The SLAs that the alert's problem holds up.
    pub const HOLDS_UP: &str = "holds_up";
    /// The tables that the alert's problem holds up, the nearest first.
    pub const TABLES_HELD_UP: &str = "tables_held_up";
    /// The [`TABLE`](super::label::TABLE) label of the task that is the root cause.
    pub const ROOT_CAUSE_TABLE: &str = "root_cause_table";
    /// The latest time at which mending the problem still saves those SLAs.
    pub const MEND_BY: &str = "mend_by";
    /// The same time, as an SLA's owner downstream sees it.
    pub const ON_TIME_IF_MENDED_BY: &str = "on_time_if_mended_by";
    /// The command that runs the task again.
    pub const RERUN: &str = "rerun";
    /// Who is dealing with a cause that belongs to another owner.
    pub const HANDLED_BY: &str = "handled_by";
    /// Who cleared or marked the cause. The cause's own alert then no longer escalates.
    pub const MENDED_BY: &str = "mended_by";
    pub const MENDED_AT: &str = "mended_at";
    /// When the alert's task succeeded.
    pub const LANDED: &str = "landed";
    /// In a recovery, the SLAs that the problem held up and that have yet to land.
    pub const STILL_TO_LAND: &str = "still_to_land";
    /// The name of a [`Term`](crate::Term) that replaces the alert's title in its recovery.
    pub const RESULT: &str = "result";
    /// `off` if the recipient has nothing to do, and so needs no reminder.
    pub const REMINDERS: &str = "reminders";
    /// A change of this value starts a new alert, which nobody has acknowledged.
    pub const OCCURRENCE: &str = "occurrence";
    /// A few lines of a task's log.
    pub const LOG: &str = "log";
    /// A web address, or a path on this service such as `/runs/42`.
    pub const LINK: &str = "link";
    /// The number of runs or tasks that the alert represents.
    pub const COUNT: &str = "count";
    /// An integer, 0 by default. A new maximum resends the alert.
    pub const LEVEL: &str = "level";
    /// The name of an alert that this one takes over from, with otherwise the same identity.
    /// `SlaMissed` replaces `SlaAtRisk`, so that the end of the risk is not sent as a recovery.
    /// With an [`OUTCOME`] and its own name here, an alert ends without notifying people.
    pub const REPLACES: &str = "replaces";
    /// How the alert ended, such as "Landed at 06:42". Resolves the alert, and its annotations go
    /// into the recovery message. Omitting an alert also resolves it.
    pub const OUTCOME: &str = "outcome";
}

/// Something that is wrong now.
///
/// ```
/// use landfall_alerting::{Alert, Severity, annotation, label};
/// use landfall_model::time::Moment;
///
/// let alert = Alert::new("SlaAtRisk", Severity::Critical)
///     .about("orders", "report")
///     .with_label(label::OWNER, "trade")
///     .with_label(label::ROOT_CAUSE, "users/snapshot")
///     .with_time(annotation::DEADLINE, Moment(1_772_434_800_000))
///     .with(annotation::ON_TIME_PROBABILITY, 0.12)
///     .with(annotation::CAUSE, "users/snapshot has run 3 times longer than usual");
/// assert_eq!(alert.label(label::TASK), Some("report"));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alert {
    /// Shared between clones, because the rules and the router each hold every firing alert.
    pub labels: Arc<Labels>,
    pub annotations: Arc<Labels>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    #[default]
    Warning,
    Critical,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

impl Alert {
    pub fn new(name: &str, severity: Severity) -> Self {
        Self::default().with_label(label::NAME, name).with_label(label::SEVERITY, severity.as_str())
    }

    pub fn from_parts(labels: Labels, annotations: Labels) -> Self {
        Self { labels: Arc::new(labels), annotations: Arc::new(annotations) }
    }

    pub fn of_kind(kind: AlertKind, severity: Severity) -> Self {
        Self::new(kind.name(), severity)
    }

    pub fn about(self, workflow: &str, task: &str) -> Self {
        self.with_label(label::WORKFLOW, workflow).with_label(label::TASK, task)
    }

    /// An empty value is the same as no label.
    pub fn with_label(mut self, name: &str, value: impl ToString) -> Self {
        set(&mut self.labels, name, value.to_string());
        self
    }

    /// Sets an annotation, or removes it if the value is empty.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        set(&mut self.annotations, name, value.to_string());
        self
    }

    /// Sets an annotation in each language.
    pub fn with_text(self, name: &str, Text { english, chinese }: Text) -> Self {
        let chinese = if chinese == english { String::new() } else { chinese };
        self.with(name, english).with(&format!("{name}_zh"), chinese)
    }

    pub fn with_time(self, name: &str, time: Moment) -> Self {
        self.with(name, time.timestamp())
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(String::as_str)
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.get(name).map(String::as_str)
    }

    pub fn name(&self) -> &str {
        self.label(label::NAME).unwrap_or_default()
    }

    pub fn severity(&self) -> Severity {
        match self.label(label::SEVERITY) {
            Some("critical") => Severity::Critical,
            Some("info") => Severity::Info,
            _ => Severity::Warning,
        }
    }

    /// See [`annotation::LEVEL`].
    pub fn level(&self) -> u32 {
        self.annotation(annotation::LEVEL).and_then(|level| level.parse().ok()).unwrap_or(0)
    }

    /// Returns a hash of the alert's identity; see [`label`].
    pub fn fingerprint(&self) -> String {
        self.fingerprint_as(self.name())
    }

    /// Returns the fingerprint that the alert would have under another name.
    pub(crate) fn fingerprint_as(&self, name: &str) -> String {
        let others = self.labels.iter().filter(|(key, _)| {
            ![label::NAME, label::SEVERITY, label::TABLE, label::ROOT_CAUSE].contains(&key.as_str())
        });
        short_hash([name].into_iter().chain(others.flat_map(|(key, value)| [&**key, value])))
    }
}

fn set(pairs: &mut Arc<Labels>, name: &str, value: String) {
    let pairs = Arc::make_mut(pairs);
    match value.is_empty() {
        true => pairs.remove(name),
        false => pairs.insert(name.to_owned(), value),
    };
}

/// Hashes strings to 16 hex digits. The result is stable across versions.
pub(crate) fn short_hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part);
        // This byte never occurs in UTF-8.
        hash.update([0xff]);
    }
    hex::encode(&hash.finalize()[..8])
}
