//! `SlaMissed`: a deadline has passed. It takes the clock and the records, and no forecast.

use std::collections::BTreeMap;

use landfall_alerting::{Alert, Severity, annotation, label};
use landfall_store::Miss;

use super::case::Case;
use super::cause;
use super::risks::{AT_RISK, run_label};
use super::words::Wording as _;

pub const MISSED: &str = "SlaMissed";

pub fn missed(case: &Case<'_>, raised: &mut Vec<Alert>) {
    let mut belated = BTreeMap::<_, Vec<&Miss>>::new();
    for miss in &case.records.misses {
        if miss.run_created_at > miss.deadline {
            belated.entry((&miss.workflow, &miss.owner)).or_default().push(miss);
        } else {
            raised.push(one(case, miss));
        }
    }
    raised.extend(belated.into_values().filter_map(|misses| summary(case, &misses)));
}

fn one(case: &Case<'_>, miss: &Miss) -> Alert {
    let Miss { run, workflow, task, deadline, .. } = miss;
    let name = run_label(Some((*run, miss.origin)), miss.tick);
    let mut alert = (Alert::new(MISSED, Severity::Critical))
        .of_task(workflow, task, miss.owner.as_deref())
        .in_run(*run)
        .with_label(label::RUN, &name)
        .with_time(annotation::DEADLINE, *deadline);
    // It stays in the group in which its risk was told, unless a cause is known now.
    let earlier =
        [MISSED, AT_RISK].into_iter().find_map(|it| case.was_firing([it, workflow, task, &name]));
    if let Some(root) = earlier.and_then(|it| it.label(label::ROOT_CAUSE)) {
        alert = alert.with_label(label::ROOT_CAUSE, root);
    }
    let is_heard = case.has_been_heard(&alert, *deadline);
    let setback = case.setback(*run, task);
    if let Some(landed_at) = miss.landed_at {
        let late = landed_at - *deadline;
        let text = text!("It landed {late} late.", "已完成，延误 {late}。");
        return match is_heard {
            true => alert.ended(text),
            false => alert.summary(text).with(annotation::REPLACES, AT_RISK),
        };
    }
    if is_heard && setback.is_some_and(|it| case.is_superseded(it)) {
        return alert.ended(text!("A later run has landed.", "之后的运行已完成。"));
    }
    if is_heard && case.has_lapsed(*deadline) {
        return alert.lapsed();
    }
    let planned = case.locate(*run, miss.position, task);
    let ahead = planned.map(|it| case.foresight.of(it));
    let ahead = ahead.filter(|it| !it.is_guessed && it.doomed_by.is_none());
    if let Some([_, median, _]) = ahead.and_then(|it| it.row?.end) {
        alert = alert.with_time(annotation::EXPECTED, median);
    }
    alert = (alert.with(annotation::REPLACES, AT_RISK)).summary(text!(
        "It has not landed, and its deadline has passed.",
        "已过截止时间，仍未完成。"
    ));
    match (setback, planned) {
        (Some(setback), _) => cause::of_setback(case, setback).explain(alert),
        (None, Some(instance)) => {
            cause::of_lateness(case, instance, *deadline).after(earlier).explain(alert)
        }
        (None, None) => alert,
    }
}

/// One alert for all of an owner's SLAs in the runs of a workflow that were made too late to meet
/// them, as after a pause or an outage.
fn summary(case: &Case<'_>, misses: &[&Miss]) -> Option<Alert> {
    let Miss { workflow, owner, .. } = misses.first()?;
    let mut alert = (Alert::new(MISSED, Severity::Warning).with_label(label::WORKFLOW, workflow))
        .with_label(label::OWNER, owner.as_deref().unwrap_or_default())
        .with_label(label::ROOT_CAUSE, format!("resumed:{workflow}"));
    if let Some(task) = misses.iter().map(|it| &it.task).min() {
        alert = alert.with_label(label::TASK, task);
    }
    let made_at = misses.iter().map(|it| it.run_created_at).max()?;
    let is_owed = |miss: &&&Miss| {
        let setback = case.setback(miss.run, &miss.task);
        miss.landed_at.is_none() && !setback.is_some_and(|it| case.is_superseded(it))
    };
    let (count, open) = (misses.len(), misses.iter().filter(is_owed).count());
    Some(match case.has_been_heard(&alert, made_at) {
        true if open == 0 => alert.ended(text!("The workflow has caught up.", "工作流已追平。")),
        true if case.has_lapsed(made_at) => alert.lapsed(),
        _ => alert.with(annotation::COUNT, count).summary(text!(
            "Runs began after their deadlines, as after a pause or an outage. \
             SLAs missed: {count}. Still to land: {open}.",
            "运行开始时已过截止时间（如暂停或停机之后）。未达成的 SLA：{count}，尚未完成：{open}。",
        )),
    })
}
