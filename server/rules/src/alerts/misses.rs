//! `SlaMissed`: a deadline has passed. Uses only the clock and the records, not the forecast.

use std::collections::BTreeMap;

use landfall_alerting::AlertKind::{SlaAtRisk, SlaMissed};
use landfall_alerting::{Alert, Severity, Term, annotation, catalogue, label};
use landfall_store::SlaMiss;

use super::alert_ext::AlertExt as _;
use super::cause::{self, Cause};
use super::context::RuleContext;
use super::estimate::{estimate, run_label};
use super::incidents::{Incidents, began_late};

pub fn missed(context: &RuleContext<'_>, incidents: &Incidents, raised: &mut Vec<Alert>) {
    let mut created_late = BTreeMap::<_, Vec<&SlaMiss>>::new();
    for miss in &context.records.misses {
        if began_late(miss) {
            created_late.entry((&miss.workflow, &miss.owner)).or_default().push(miss);
        } else {
            raised.push(single_miss(context, incidents, miss));
        }
    }
    raised.extend(created_late.into_values().filter_map(|misses| summary(context, &misses)));
}

fn single_miss(context: &RuleContext<'_>, incidents: &Incidents, miss: &SlaMiss) -> Alert {
    let SlaMiss { run, workflow, task, deadline, .. } = miss;
    let mut alert = (Alert::of_kind(SlaMissed, Severity::Critical))
        .of_task(workflow, task, miss.owner.as_deref())
        .in_run(*run)
        .with_label(label::RUN, run_label(Some((*run, miss.origin)), miss.tick))
        .with_time(annotation::DEADLINE, *deadline);
    let mut rows = incidents.set.rows_of(&(workflow.clone(), task.clone(), miss.tick));
    if let Some((incident, _)) = rows.find(|(_, row)| row.is_cause) {
        alert = Cause::of_incident(incident).annotate(alert).in_incident(incident.id);
    }
    let is_notified = context.has_been_notified(&alert, *deadline);
    let failed = context.failed_instance(*run, task);
    if let Some(landed_at) = miss.landed_at {
        let text = catalogue::landed_late(&catalogue::length(landed_at - *deadline));
        let alert = alert.with_time(annotation::LANDED, landed_at);
        return match is_notified {
            true => alert.ended_as(Term::LandedLate, text),
            false => alert.summary(text).with(annotation::REPLACES, SlaAtRisk.name()),
        };
    }
    let is_over =
        |failure| context.is_redone(failure) || (is_notified && context.is_superseded(failure));
    if failed.is_some_and(is_over) {
        return alert.ended(catalogue::later_run_landed());
    }
    if is_notified && context.has_expired(*deadline) {
        return alert.expired();
    }
    let planned = context.locate(*run, miss.position, task);
    let known = planned.filter(|&instance| !context.predictions.of(instance).is_guessed);
    if let Some([_, median, _]) =
        known.and_then(|instance| estimate(context, instance, *deadline)?.end)
    {
        alert = alert.with_time(annotation::EXPECTED, median);
    }
    alert =
        (alert.with(annotation::REPLACES, SlaAtRisk.name())).summary(catalogue::deadline_passed());
    match (planned, failed) {
        (Some(instance), _) => incidents.cause_of(context, instance, *deadline).annotate(alert),
        (None, Some(failed)) => cause::of_failure(context, failed).annotate(alert),
        (None, None) => alert,
    }
}

/// Returns one alert for SLAs whose runs were created after the deadline, as after an outage.
fn summary(context: &RuleContext<'_>, misses: &[&SlaMiss]) -> Option<Alert> {
    let SlaMiss { workflow, owner, .. } = misses.first()?;
    let mut alert = (Alert::of_kind(SlaMissed, Severity::Warning)
        .with_label(label::WORKFLOW, workflow))
    .with_label(label::OWNER, owner.as_deref().unwrap_or_default())
    .with_label(label::ROOT_CAUSE, format!("resumed:{workflow}"));
    if let Some(task) = misses.iter().map(|miss| &miss.task).min() {
        alert = alert.with_label(label::TASK, task);
    }
    let created_at = misses.iter().map(|miss| miss.run_created_at).max()?;
    let is_open = |miss: &&&SlaMiss| {
        let failed = context.failed_instance(miss.run, &miss.task);
        miss.landed_at.is_none() && !failed.is_some_and(|failure| context.is_superseded(failure))
    };
    let (count, open) = (misses.len(), misses.iter().filter(is_open).count());
    Some(match context.has_been_notified(&alert, created_at) {
        true if open == 0 => alert.ended(catalogue::caught_up()),
        true if context.has_expired(created_at) => alert.expired(),
        _ => {
            alert.with(annotation::COUNT, count).summary(catalogue::runs_began_late(&count, &open))
        }
    })
}
