//! `SlaMissed`: a deadline has passed. It takes the clock and the records, and no forecast.

use std::collections::BTreeMap;

use landfall_alerting::{Alert, Severity, annotation, label};
use landfall_store::SlaMiss;

use super::cause;
use super::context::RuleContext;
use super::risks::{AT_RISK, run_label};
use super::words::AlertExt as _;

pub const MISSED: &str = "SlaMissed";

pub fn missed(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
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
    let mut alert = (Alert::new(MISSED, Severity::Critical))
        .of_task(workflow, task, miss.owner.as_deref())
        .in_run(*run)
        .with_label(label::RUN, &name)
        .with_time(annotation::DEADLINE, *deadline);
    // Keep the group of the earlier `SlaAtRisk` alert, unless a cause is known now.
    let earlier = [MISSED, AT_RISK]
        .into_iter()
        .find_map(|kind| context.firing_alert([kind, workflow, task, &name]));
    if let Some(root) = earlier.and_then(|previous| previous.label(label::ROOT_CAUSE)) {
        alert = alert.with_label(label::ROOT_CAUSE, root);
    }
    let is_notified = context.has_been_notified(&alert, *deadline);
    let failed_instance = context.failed_instance(*run, task);
    if let Some(landed_at) = miss.landed_at {
        let late = landed_at - *deadline;
        let text = text!("It landed {late} late.", "已完成，延误 {late}。");
        return match is_notified {
            true => alert.ended(text),
            false => alert.summary(text).with(annotation::REPLACES, AT_RISK),
        };
    }
    if is_notified && failed_instance.is_some_and(|failure| context.is_superseded(failure)) {
        return alert.ended(text!("A later run has landed.", "之后的运行已完成。"));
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
    alert = (alert.with(annotation::REPLACES, AT_RISK)).summary(text!(
        "It has not landed, and its deadline has passed.",
        "已过截止时间，仍未完成。"
    ));
    match (failed_instance, planned) {
        (Some(failed_instance), _) => cause::of_failure(context, failed_instance).annotate(alert),
        (None, Some(instance)) => cause::of_lateness(context, instance, *deadline)
            .keep_earlier_root(earlier)
            .annotate(alert),
        (None, None) => alert,
    }
}

/// One alert for all of an owner's SLAs in the runs of a workflow that were made too late to meet
/// them, as after a pause or an outage.
fn summary(context: &RuleContext<'_>, misses: &[&SlaMiss]) -> Option<Alert> {
    let SlaMiss { workflow, owner, .. } = misses.first()?;
    let mut alert = (Alert::new(MISSED, Severity::Warning).with_label(label::WORKFLOW, workflow))
        .with_label(label::OWNER, owner.as_deref().unwrap_or_default())
        .with_label(label::ROOT_CAUSE, format!("resumed:{workflow}"));
    if let Some(task) = misses.iter().map(|miss| &miss.task).min() {
        alert = alert.with_label(label::TASK, task);
    }
    let created_at = misses.iter().map(|miss| miss.run_created_at).max()?;
    let is_open = |miss: &&&SlaMiss| {
        let failed_instance = context.failed_instance(miss.run, &miss.task);
        miss.landed_at.is_none()
            && !failed_instance.is_some_and(|failure| context.is_superseded(failure))
    };
    let (count, open) = (misses.len(), misses.iter().filter(is_open).count());
    Some(match context.has_been_notified(&alert, created_at) {
        true if open == 0 => alert.ended(text!("The workflow has caught up.", "工作流已追平。")),
        true if context.has_expired(created_at) => alert.expired(),
        _ => alert.with(annotation::COUNT, count).summary(text!(
            "Runs began after their deadlines, as after a pause or an outage. \
             SLAs missed: {count}. Still to land: {open}.",
            "运行开始时已过截止时间（如暂停或停机之后）。未达成的 SLA：{count}，尚未完成：{open}。",
        )),
    })
}
