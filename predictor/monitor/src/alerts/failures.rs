//! `TaskFailed`, `TaskTimedOut` and `TaskBlocked`: instances that have ended without success.

use std::collections::HashMap;

use landfall_alerting::{Alert, Severity, annotation, label};
use landfall_store::{AttemptStatus, InstanceState, RunKey, Setback};

use super::case::Case;
use super::cause;
use super::misses::MISSED;
use super::waits::SLOW;
use super::words::{Text, Wording as _};
use crate::logs::in_chinese;

const FAILED: &str = "TaskFailed";
const TIMED_OUT: &str = "TaskTimedOut";
const BLOCKED: &str = "TaskBlocked";

pub fn blocked(case: &Case<'_>, raised: &mut Vec<Alert>) {
    for setback in setbacks(case, InstanceState::Blocked) {
        let alert = about(BLOCKED, Severity::Warning, setback);
        let alert = cause::of_setback(case, setback).explain(alert);
        raised.push(aged(case, setback, alert, false));
    }
    cleared(case, BLOCKED, &text!("It is no longer blocked.", "已不再被阻塞。"), raised);
}

/// A failure is as severe as the worst of its effects, and lasts while it has any.
pub fn failed(case: &Case<'_>, raised: &mut Vec<Alert>) {
    let mut effects = HashMap::new();
    for alert in raised.iter().filter(|it| it.annotation(annotation::OUTCOME).is_none()) {
        let root = alert.label(label::ROOT_CAUSE).unwrap_or_default().to_owned();
        let worst = effects.entry(root).or_insert(Severity::Warning);
        *worst = alert.severity().max(*worst);
    }
    for setback in setbacks(case, InstanceState::Failed) {
        let effect = effects.get(&format!("{}/{}", setback.workflow, setback.task)).copied();
        let severity = effect.unwrap_or(Severity::Warning);
        let mut alert = about(FAILED, severity, setback).summary(account(setback));
        if matches!(setback.status, Some(AttemptStatus::Failed | AttemptStatus::TimedOut)) {
            let written = |text: &Option<String>| {
                let english = text.clone().unwrap_or_default();
                Text { chinese: in_chinese(&english).to_owned(), english }
            };
            alert = (alert.saying(annotation::CAUSE, written(&setback.diagnosis)))
                .saying(annotation::REMEDY, written(&setback.remedy))
                .with(annotation::LOG, setback.excerpt.as_deref().unwrap_or_default());
        }
        raised.push(aged(case, setback, alert.with(annotation::REPLACES, SLOW), effect.is_some()));
        if setback.status == Some(AttemptStatus::TimedOut) {
            let alert = about(TIMED_OUT, Severity::Warning, setback).summary(account(setback));
            raised.push(aged(case, setback, alert, effect.is_some()));
        }
    }
    for name in [FAILED, TIMED_OUT] {
        cleared(case, name, &text!("It was cleared or marked.", "已重跑或已手动标记。"), raised);
    }
}

/// Whether it is of a kind that stops after `keep_firing`.
pub fn can_lapse(alert: &Alert) -> bool {
    [FAILED, TIMED_OUT, BLOCKED, MISSED].contains(&alert.name())
}

fn setbacks<'a>(case: &Case<'a>, state: InstanceState) -> impl Iterator<Item = &'a Setback> {
    case.records.setbacks.iter().filter(move |setback| setback.state == state)
}

fn about(name: &str, severity: Severity, setback: &Setback) -> Alert {
    let Setback { workflow, task, owner, run, .. } = setback;
    Alert::new(name, severity).of_task(workflow, task, owner.as_deref()).in_run(*run)
}

fn account(Setback { attempts, status, message, .. }: &Setback) -> Text {
    let message = message.as_deref().unwrap_or_default().trim_end_matches('.');
    match status {
        None => text!("It was marked as failed, and never ran.", "任务未运行，已被标记为失败。"),
        Some(AttemptStatus::Lost) => text!(
            "Attempt {attempts} was lost, and the task may not be repeated: {message}.",
            "第 {attempts} 次尝试丢失，且该任务不允许自动重跑：{message}。",
        ),
        Some(AttemptStatus::Failed | AttemptStatus::TimedOut) => text!(
            "Attempt {attempts} failed, and no retry is left: {message}.",
            "第 {attempts} 次尝试失败，不再重试：{message}。",
        ),
        Some(_) => text!("It was marked as failed.", "任务已被标记为失败。"),
    }
}

/// Ends the alert of an instance that nobody has mended, once it no longer matters.
fn aged(case: &Case<'_>, setback: &Setback, alert: Alert, has_effects: bool) -> Alert {
    let is_superseded = !has_effects && case.is_superseded(setback);
    let may_end = is_superseded || case.has_lapsed(setback.ended_at);
    match may_end && case.has_been_heard(&alert, setback.ended_at) {
        true if is_superseded => {
            alert.ended(text!("A later run has succeeded.", "之后的运行已成功。"))
        }
        true => alert.lapsed(),
        false => alert,
    }
}

/// Gives an outcome to the alerts whose instances are being run again, or have been.
fn cleared(case: &Case<'_>, name: &str, outcome: &Text, raised: &mut Vec<Alert>) {
    let is_cleared = |alert: &&Alert| {
        let run = alert.label(label::RUN).and_then(|run| run.parse().ok()).map(RunKey);
        let task = alert.label(label::TASK).unwrap_or_default();
        run.is_some_and(|run| case.is_planned(run) && case.setback(run, task).is_none())
    };
    let ended = case.were_firing(name).filter(is_cleared);
    raised.extend(ended.map(|it| it.clone().with(annotation::REPLACES, "").ended(outcome.clone())));
}
