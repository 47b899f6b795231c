//! The `alerting` and `owners` keys of `landfall.yaml`.

use std::collections::BTreeMap;

use landfall_alerting::channels::{self, Smtp};
use landfall_alerting::{Channel, Language, Severity, TemplateName, with_channels};
use schemars::JsonSchema;
use serde::Deserialize;

use super::SeverityWord;
use super::values::{Condition, DayOfWeek, Delay, LocalTime, Span, TimeOfDay, Zone};

/// Where alerts go, besides to each owner's own contacts.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Alerting {
    /// This service's public URL. Messages have links only if it is set.
    pub url: Option<String>,
    /// The language of messages, unless a contact has its own: `en` by default.
    pub language: Option<Language>,
    pub smtp: Option<Smtp>,
    /// Destinations, by name.
    pub receivers: BTreeMap<String, Receiver>,
    pub route: Option<Route>,
    /// A receiver or owner who gets alerts that have no recipient or cannot be delivered.
    pub fallback: Option<String>,
    /// How long a message waits on a failing channel before the fallback gets it: 5m by default.
    pub fallback_after: Option<Delay>,
    /// How long a failing message is retried: 24h by default.
    pub give_up_after: Option<Span>,
    /// Files of the project that replace built-in templates.
    pub templates: BTreeMap<TemplateName, String>,
}

/// Which alerts go to which receiver, and when. A route inherits what it does not set.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    /// Labels that must have these values.
    #[serde(rename = "match")]
    pub equal: BTreeMap<String, String>,
    /// Further conditions, with `=`, `!=`, `=~` or `!~`.
    #[schemars(skip_serializing)]
    pub matchers: Vec<Condition>,
    /// The name of a receiver or an owner.
    pub receiver: Option<String>,
    /// Whether the alert's owner is also notified: true by default.
    pub notify_owner: Option<bool>,
    /// Alerts that agree in these labels share a message: `owner` and `root_cause` by default.
    /// The literal `"..."` turns grouping off.
    pub group_by: Option<Vec<String>>,
    /// How long to gather alerts before a group's first message: 30s by default.
    pub group_wait: Option<Delay>,
    /// The minimum time between a group's messages: 5m by default.
    pub group_interval: Option<Delay>,
    /// How often to remind of an alert that nobody has acknowledged: 4h by default.
    pub repeat_interval: Option<Span>,
    /// Who is notified if nobody acknowledges the alert.
    pub escalate: Option<Vec<Escalation>>,
    /// Try the following routes too, after this one has matched.
    #[serde(rename = "continue")]
    pub continues: bool,
    /// Routes for some of these alerts. The first that matches is taken.
    pub routes: Vec<Route>,
}

/// Another recipient to notify if nobody has acknowledged an alert.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Escalation {
    /// Counted from the alert's first message.
    pub after: Span,
    /// The name of a receiver or an owner.
    pub to: String,
    /// The minimum severity that escalates: `warning` by default.
    #[schemars(with = "Option<SeverityWord>")]
    pub severity: Option<Severity>,
}

/// Local times between which only critical alerts are sent. Others wait.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QuietHours {
    pub from: TimeOfDay,
    pub to: TimeOfDay,
    /// Days of the week that are quiet throughout.
    #[serde(default)]
    pub all_day: Vec<DayOfWeek>,
}

/// An on-call rotation.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OnCall {
    /// Names of receivers or owners, in the order of their shifts.
    pub rotation: Vec<String>,
    /// The local time at which the first member's shift begins.
    pub start: LocalTime,
    /// The length of a shift: 7d by default.
    pub shift: Option<Span>,
}

/// When to send a report.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReportTimes {
    /// Local times of day.
    pub at: Vec<TimeOfDay>,
    /// By default every day for a digest, and Monday for a weekly report.
    pub days: Option<Vec<DayOfWeek>>,
    /// Whose SLAs it covers. By default an owner's own, and everyone's for a receiver.
    pub owners: Option<Vec<String>>,
}

/// The keys that owners and receivers share.
pub struct ContactKeys<'a> {
    pub channels: Vec<Channel>,
    pub language: Option<Language>,
    pub timezone: Option<&'a Zone>,
    pub send_resolved: Option<bool>,
    pub quiet_hours: Option<&'a QuietHours>,
    pub on_call: Option<&'a OnCall>,
    pub escalate: &'a [Escalation],
    pub digest: Option<&'a ReportTimes>,
    pub weekly_report: Option<&'a ReportTimes>,
}

// `#[serde(flatten)]` would lose each value's location, and the list of known keys.
macro_rules! contacts {
    ($($key:ident: $kind:ident $description:literal,)*) => {
        contacts! {
            /// A team or person that workflows and tasks name as their `owner`.
            Owner [$($key $kind $description)*]
            /// The system user that this owner's tasks run as.
            pub run_as: Option<String>,
        }
        contacts! {
            /// A destination for alerts. With no channel, it discards them.
            Receiver [$($key $kind $description)*]
        }
    };
    ($(#[$outer:meta])* $name:ident [$($key:ident $kind:ident $description:literal)*] $($own:tt)*) => {
        $(#[$outer])*
        #[derive(Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($own)*
            $(#[doc = $description] #[schemars(skip_serializing)] $key: Vec<channels::$kind>,)*
            /// The language of its messages: that of `alerting` by default.
            language: Option<Language>,
            /// The zone of its messages and of the times given here: the project's by default.
            timezone: Option<Zone>,
            /// Whether it is notified when an alert resolves: true by default.
            send_resolved: Option<bool>,
            quiet_hours: Option<QuietHours>,
            on_call: Option<OnCall>,
            /// Who is notified if nobody acknowledges an alert.
            escalate: Vec<Escalation>,
            /// When to send the SLA forecast.
            digest: Option<ReportTimes>,
            /// When to send the week's SLA attainment.
            weekly_report: Option<ReportTimes>,
        }

        impl $name {
            pub fn contact(&self) -> ContactKeys<'_> {
                let mut channels = Vec::new();
                $(channels.extend(self.$key.iter().cloned().map(Channel::$kind));)*
                ContactKeys {
                    channels,
                    language: self.language,
                    timezone: self.timezone.as_ref(),
                    send_resolved: self.send_resolved,
                    quiet_hours: self.quiet_hours.as_ref(),
                    on_call: self.on_call.as_ref(),
                    escalate: &self.escalate,
                    digest: self.digest.as_ref(),
                    weekly_report: self.weekly_report.as_ref(),
                }
            }
        }
    };
}

with_channels!(contacts);
