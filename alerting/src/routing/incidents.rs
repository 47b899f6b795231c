//! Keeps an incident to a few messages for people: the first, one when it becomes critical or an
//! SLA is missed, and one when it is over. Programs still get every change.

use std::collections::{HashMap, HashSet};

use landfall_model::time::{Millis, Moment};

use super::member::Member;
use super::tracked::{Briefing, Stage};
use crate::{Alert, AlertKind, Readers, Reason, Severity, annotation, label};

/// An SLA that is likely to be late, and that no message has named, gets one of its own this long
/// before its deadline.
const LAST_NOTICE: Millis = Millis::minutes(75);

/// One incident's alerts in one contact's group.
#[derive(Default)]
struct Summary<'a> {
    /// The highest stage that people have been told of.
    told: Option<Stage>,
    /// The highest stage among the firing alerts.
    firing: Option<Stage>,
    /// The workflow, task and run of each SLA that people have seen in a message.
    named: HashSet<[Option<&'a str>; 3]>,
}

/// Limits the members' reasons to the readers who need them. Returns, for each member, what people
/// know of it once they get a message.
pub(super) fn limit_readers(members: &mut [Member<'_>], now: Moment) -> Vec<Briefing> {
    let mut summaries = HashMap::<_, Summary<'_>>::new();
    for Member { tracked, notified, .. } in members.iter() {
        let (alert, incident) = (&tracked.alert, tracked.alert.annotation(annotation::INCIDENT));
        let summary = summaries.entry(incident).or_default();
        summary.firing = summary.firing.max(tracked.ended_at.is_none().then(|| stage(alert)));
        if let Some(briefing) = notified.and_then(|notified| notified.briefing.as_ref()) {
            summary.named.extend(deadline(alert).map(|_| subject(alert)));
            if briefing.incident.is_none() || briefing.incident.as_deref() == incident {
                summary.told = summary.told.max(Some(briefing.stage));
            }
        }
    }
    let briefings = members.iter_mut().map(|member| {
        let alert = &member.tracked.alert;
        let incident = alert.annotation(annotation::INCIDENT);
        let summary = &summaries[&incident];
        if incident.is_some() {
            limit(member, summary, now);
        }
        let stage = match (incident, summary.told, summary.firing) {
            (None, ..) => stage(alert),
            // Whoever was warned, and then told that it is critical, expects the miss.
            (_, Some(Stage::Warning), Some(Stage::Critical)) => Stage::Missed,
            (_, told, firing) => told.max(firing).unwrap_or(Stage::Warning),
        };
        Briefing { incident: incident.map(str::to_owned), stage }
    });
    briefings.collect()
}

fn limit(member: &mut Member<'_>, summary: &Summary<'_>, now: Moment) {
    let alert = &member.tracked.alert;
    if member.tracked.ended_at.is_some() {
        let is_held = member.notified.is_some_and(|notified| notified.is_end_held);
        match (summary.firing, is_held) {
            (Some(_), false) => member.only_for = Some(Readers::Programs),
            (Some(_), true) => member.reason_to_send = None,
            (None, true) => member.only_for = Some(Readers::People),
            (None, false) => {}
        }
        return;
    }
    let chance =
        alert.annotation(annotation::ON_TIME_PROBABILITY).and_then(|text| text.parse().ok());
    let needs_notice = chance.is_none_or(|chance: f64| chance < 0.5)
        && deadline(alert).is_some_and(|deadline| deadline - now <= LAST_NOTICE)
        && !summary.named.contains(&subject(alert));
    let is_news = needs_notice
        || Some(stage(alert)) > summary.told
        || member.notified.is_some_and(|notified| notified.has_recurred);
    match member.reason_to_send {
        Some(Reason::New | Reason::Worse) if !is_news => member.only_for = Some(Readers::Programs),
        None if needs_notice => {
            (member.reason_to_send, member.only_for) = (Some(Reason::New), Some(Readers::People));
        }
        _ => {}
    }
}

fn stage(alert: &Alert) -> Stage {
    match alert.severity() {
        Severity::Critical if alert.name() == AlertKind::SlaMissed.name() => Stage::Missed,
        Severity::Critical => Stage::Critical,
        Severity::Warning | Severity::Info => Stage::Warning,
    }
}

fn deadline(alert: &Alert) -> Option<Moment> {
    alert.annotation(annotation::DEADLINE)?.parse::<jiff::Timestamp>().ok().map(Moment::from)
}

fn subject(alert: &Alert) -> [Option<&str>; 3] {
    [label::WORKFLOW, label::TASK, label::RUN].map(|name| alert.label(name))
}
