//! `SlaMissed`: a deadline has passed. Uses only the clock and the records, not the forecast.

use std::collections::BTreeMap;

use landfall_alerting::AlertKind::{SlaAtRisk, SlaMissed};
use landfall_alerting::{Alert, Severity, annotation, catalogue, label};
use landfall_store::SlaMiss;

use super::alert_ext::AlertExt as _;
use super::cause;
use super::context::{Rule, RuleContext};
use super::risks::run_label;

pub const RULES: &[Rule] = &[missed];

fn missed(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    let mut created_late = BTreeMap::<_, Vec<&SlaMiss>>::new();
    for miss in &context.records.misses {
        if miss.run_created_at > miss.deadline {
            created_late.entry((&miss.workflow, &miss.owner)).or_default().push(miss);
        } else {
            raised.push(single_miss(context, miss));
        }
    }
    raised.extend(created_late.into_values().filter_map(|misses| summary(context, &misses)));
}

fn single_miss(context: &RuleContext<'_>, miss: &SlaMiss) -> Alert {
    let SlaMiss { run, workflow, task, deadline, .. } = miss;
    let name = run_label(Some((*run, miss.origin)), miss.tick);
    let mut alert = (Alert::of_kind(SlaMissed, Severity::Critical))
        .of_task(workflow, task, miss.owner.as_deref())
        .in_run(*run)
        .with_label(label::RUN, &name)
        .with_time(annotation::DEADLINE, *deadline);
    // Keep the group of the earlier `SlaAtRisk` alert, unless a cause is known now.
    let earlier = [SlaMissed, SlaAtRisk]
        .into_iter()
        .find_map(|kind| context.firing_alert(kind, [workflow, task, &name]));
    if let Some(root) = earlier.and_then(|previous| previous.label(label::ROOT_CAUSE)) {
        alert = alert.with_label(label::ROOT_CAUSE, root);
    }
    let is_notified = context.has_been_notified(&alert, *deadline);
    let failed = context.failed_instance(*run, task);
    if let Some(landed_at) = miss.landed_at {
        let late = landed_at - *deadline;
        let text = catalogue::landed_late(&late);
        return match is_notified {
            true => alert.ended(text),
            false => alert.summary(text).with(annotation::REPLACES, SlaAtRisk.name()),
        };
    }
    if is_notified && failed.is_some_and(|failure| context.is_superseded(failure)) {
        return alert.ended(catalogue::later_run_landed());
    }
    if is_notified && context.has_expired(*deadline) {
        return alert.expired();
    }
    let planned = context.locate(*run, miss.position, task);
    let prediction = planned.map(|instance| context.predictions.of(instance));
    let prediction =
        prediction.filter(|prediction| !prediction.is_guessed && prediction.blocked_by.is_none());
    if let Some([_, median, _]) = prediction.and_then(|prediction| prediction.row?.end) {
        alert = alert.with_time(annotation::EXPECTED, median);
    }
    alert =
        (alert.with(annotation::REPLACES, SlaAtRisk.name())).summary(catalogue::deadline_passed());
    match (failed, planned) {
        (Some(failed), _) => cause::of_failure(context, failed).annotate(alert),
        (None, Some(instance)) => cause::of_lateness(context, instance, *deadline)
            .keep_earlier_root(earlier)
            .annotate(alert),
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
