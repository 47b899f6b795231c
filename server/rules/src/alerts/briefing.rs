//! Fits each alert of an incident to its reader. The owner of the cause gets the urgency and the
//! means to act, and those downstream learn who is on it.

use landfall_alerting::AlertKind::{self, *};
use landfall_alerting::{Alert, Severity, Text, annotation, catalogue, label};
use landfall_model::time::Moment;
use landfall_store::{HeldUp, Incident, IncidentKey, IncidentKind};

use super::alert_ext::AlertExt as _;
use super::cause::{Cause, is_blocking, is_usual};
use super::context::RuleContext;
use super::estimate::estimate;
use super::incident_set::Entry;
use super::incidents::Incidents;

const MAX_LISTED_SLAS: usize = 8;

/// Adds its incident's facts to an alert. `earlier` is the same alert as it last fired.
pub fn brief(
    context: &RuleContext<'_>,
    incidents: &Incidents,
    alert: Alert,
    earlier: Option<&Alert>,
) -> Alert {
    let has_ended = alert.annotation(annotation::OUTCOME).is_some();
    let id = alert.incident().or_else(|| match has_ended {
        true => earlier?.incident(),
        false => by_root(incidents, &alert),
    });
    let Some(entry @ Entry { incident, .. }) = id.and_then(|id| incidents.set.get(id)) else {
        return alert;
    };
    let alert = (alert.in_incident(incident.id))
        .with(annotation::LINK, format!("/incidents/{}", incident.id))
        .with(annotation::MENDED_BY, incident.mended_by.as_deref().unwrap_or_default());
    if has_ended {
        return of_recovery(context, entry, alert);
    }
    let was_critical = earlier.is_some_and(|earlier| {
        earlier.severity() == Severity::Critical && earlier.incident() == Some(incident.id)
    });
    let is_active = incidents.active(incident.id).is_some();
    if is_of_cause(&alert) {
        of_cause(context, entry, alert, is_active, was_critical)
    } else if is_downstream(incident, &alert) {
        (alert.with_text(annotation::REMEDY, Text::default()))
            .with_text(annotation::HANDLED_BY, handling(incident))
            .with(annotation::MENDED_BY, "")
            .with(annotation::REMINDERS, "off")
    } else {
        let has_something_to_do =
            is_kind(&alert, &[SlaMissed, QueueBackedUp]) || (is_active && !is_usual(incident.kind));
        let alert = alert.with(annotation::REMINDERS, if has_something_to_do { "" } else { "off" });
        let is_urgent = is_kind(&alert, &[SlaAtRisk]) && was_critical;
        if is_urgent { alert.critical() } else { alert }
    }
}

/// Returns whether another owner is told of the cause, so that this owner cannot mend it.
pub fn is_downstream(incident: &Incident, alert: &Alert) -> bool {
    use IncidentKind::*;
    matches!(incident.kind, Failed | Stuck | Retried | Slow | LateArrival)
        && incident.owner.as_deref().is_some_and(|owner| alert.label(label::OWNER) != Some(owner))
}

pub fn is_kind(alert: &Alert, kinds: &[AlertKind]) -> bool {
    kinds.iter().any(|kind| kind.name() == alert.name())
}

pub fn is_of_cause(alert: &Alert) -> bool {
    let kinds = [
        TaskFailed,
        TaskTimedOut,
        TaskSlow,
        TaskLikelyToFail,
        NoWorker,
        UpstreamMissing,
        TaskStuck,
    ];
    is_kind(alert, &kinds)
}

fn by_root(incidents: &Incidents, alert: &Alert) -> Option<IncidentKey> {
    let is_of_run = is_kind(alert, &[TaskFailed, TaskTimedOut, TaskSlow]);
    let is_effect = is_kind(alert, &[TaskBlocked, TaskNotStarted, QueueBackedUp]);
    let mut open = incidents.set.open_with_root(alert.label(label::ROOT_CAUSE)?);
    let found = open.find(|incident| match incident.kind {
        IncidentKind::Tight | IncidentKind::LateRuns => false,
        kind if is_kind(alert, &[TaskLikelyToFail]) => kind == IncidentKind::LikelyToFail,
        IncidentKind::LikelyToFail => false,
        _ if is_of_run => {
            incident.run.map(|run| run.to_string()).as_deref() == alert.label(label::RUN)
        }
        _ => is_effect || is_of_cause(alert),
    });
    found.map(|incident| incident.id)
}

/// The alert is critical if the cause stops an SLA, or makes its miss likelier than not.
fn of_cause(
    context: &RuleContext<'_>,
    entry: &Entry,
    alert: Alert,
    is_active: bool,
    was_critical: bool,
) -> Alert {
    let is_blocked = is_active && is_blocking(entry.incident.kind);
    let slas = || open_slas(entry).filter(|row| row.is_cause || is_blocked);
    let planned = || {
        slas().filter_map(|row| {
            Some((context.find(&row.workflow, &row.task, row.scheduled_at)?, row.deadline?))
        })
    };
    let is_likely_late = |(instance, deadline)| {
        deadline < context.now
            || estimate(context, instance, deadline)
                .is_some_and(|estimate| estimate.is_reliable && estimate.on_time_probability < 0.5)
    };
    let is_urgent = match is_blocked {
        true => slas().next().is_some(),
        false => is_active && is_kind(&alert, &[TaskSlow]) && planned().any(is_likely_late),
    };
    let mend_by =
        planned().filter_map(|(instance, _)| context.predictions.of(instance).mend_by).min();
    let mend_by = match mend_by.filter(|_| is_blocked) {
        Some(at) if at > context.now => {
            Text::untranslated(Moment(at.0 / 1000 * 1000).timestamp().to_string())
        }
        Some(_) => catalogue::at_once(),
        None => Text::default(),
    };
    let alert = alert
        .with_text(annotation::HOLDS_UP, listed(context, slas()))
        .with_text(annotation::MEND_BY, mend_by);
    let is_urgent = (is_urgent || was_critical) && !is_kind(&alert, &[TaskTimedOut]);
    if is_urgent { alert.critical() } else { alert }
}

fn of_recovery(
    context: &RuleContext<'_>,
    entry @ Entry { incident, .. }: &Entry,
    alert: Alert,
) -> Alert {
    let mut alert = alert.with_text(annotation::CAUSE, Cause::of_incident(incident).text);
    if is_of_cause(&alert) {
        alert = alert.with_text(annotation::STILL_TO_LAND, listed(context, open_slas(entry)));
    } else if let Some(at) = incident.mended_at.filter(|_| is_blocking(incident.kind)) {
        alert = alert.with_time(annotation::MENDED_AT, at);
    }
    let stale =
        [annotation::HOLDS_UP, annotation::MEND_BY, annotation::HANDLED_BY, annotation::REMEDY];
    stale.into_iter().fold(alert, |alert, name| alert.with_text(name, Text::default()))
}

/// Says who is dealing with a cause that has an owner.
pub fn handling(incident: &Incident) -> Text {
    let Some(owner) = &incident.owner else { return Text::default() };
    match (&incident.mended_by, &incident.acknowledged_by) {
        _ if incident.mended_at.is_some() => catalogue::owner_has_finished(owner),
        (Some(name), _) => catalogue::owner_is_rerunning(name, owner),
        (None, Some(name)) if !name.starts_with("link:") => catalogue::owner_is_on_it(name, owner),
        (None, Some(_)) => catalogue::owner_has_acknowledged(owner),
        (None, None) if incident.kind == IncidentKind::Retried => {
            catalogue::owner_is_retrying(owner)
        }
        (None, None) => catalogue::owner_is_responsible(owner),
    }
}

fn open_slas(entry: &Entry) -> impl Iterator<Item = &HeldUp> {
    entry.held_up.values().filter(|row| row.deadline.is_some() && row.landed_at.is_none())
}

/// Names SLAs, the earliest deadline first.
fn listed<'a>(context: &RuleContext<'_>, slas: impl Iterator<Item = &'a HeldUp>) -> Text {
    let mut slas: Vec<_> = slas.collect();
    slas.sort_by_key(|row| row.deadline);
    let names = slas.iter().map(|HeldUp { workflow, task, .. }| {
        let tables = context.snapshot.project.tables().names_written_by(workflow, task);
        catalogue::with_tables(&format!("{workflow}/{task}"), tables.iter().map(String::as_str))
    });
    catalogue::list(names, MAX_LISTED_SLAS)
}
