//! `TaskFailed`, `TaskTimedOut` and `TaskBlocked`: instances that have ended without success.

use std::collections::HashMap;

use landfall_alerting::{Alert, Severity, annotation, label};
use landfall_store::{AttemptStatus, FailedInstance, InstanceState, RunKey};

use super::cause;
use super::context::RuleContext;
use super::misses::MISSED;
use super::waits::SLOW;
use super::words::{AlertExt as _, Text};
use crate::logs::in_chinese;

const FAILED: &str = "TaskFailed";
const TIMED_OUT: &str = "TaskTimedOut";
const BLOCKED: &str = "TaskBlocked";

pub fn blocked(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    for failed_instance in failed_instances(context, InstanceState::Blocked) {
        let alert = base_alert(BLOCKED, Severity::Warning, failed_instance);
        let alert = cause::of_failure(context, failed_instance).annotate(alert);
        raised.push(expire_if_stale(context, failed_instance, alert, false));
    }
    resolve_cleared(context, BLOCKED, &text!("It is no longer blocked.", "已不再被阻塞。"), raised);
}

/// A failure is as severe as the worst of its effects, and lasts while it has any.
pub fn failed(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    let mut effects = HashMap::new();
    for alert in raised.iter().filter(|alert| alert.annotation(annotation::OUTCOME).is_none()) {
        let root = alert.label(label::ROOT_CAUSE).unwrap_or_default().to_owned();
        let worst = effects.entry(root).or_insert(Severity::Warning);
        *worst = alert.severity().max(*worst);
    }
    for failed_instance in failed_instances(context, InstanceState::Failed) {
        let effect =
            effects.get(&format!("{}/{}", failed_instance.workflow, failed_instance.task)).copied();
        let severity = effect.unwrap_or(Severity::Warning);
        let mut alert = base_alert(FAILED, severity, failed_instance)
            .summary(describe_failure(failed_instance));
        if matches!(failed_instance.status, Some(AttemptStatus::Failed | AttemptStatus::TimedOut)) {
            let localized = |text: &Option<String>| {
                let english = text.clone().unwrap_or_default();
                Text { chinese: in_chinese(&english).to_owned(), english }
            };
            alert = (alert.with_text(annotation::CAUSE, localized(&failed_instance.diagnosis)))
                .with_text(annotation::REMEDY, localized(&failed_instance.remedy))
                .with(annotation::LOG, failed_instance.excerpt.as_deref().unwrap_or_default());
        }
        raised.push(expire_if_stale(
            context,
            failed_instance,
            alert.with(annotation::REPLACES, SLOW),
            effect.is_some(),
        ));
        if failed_instance.status == Some(AttemptStatus::TimedOut) {
            let alert = base_alert(TIMED_OUT, Severity::Warning, failed_instance)
                .summary(describe_failure(failed_instance));
            raised.push(expire_if_stale(context, failed_instance, alert, effect.is_some()));
        }
    }
    for name in [FAILED, TIMED_OUT] {
        resolve_cleared(
            context,
            name,
            &text!("It was cleared or marked.", "已重跑或已手动标记。"),
            raised,
        );
    }
}

/// Returns whether the alert's kind stops after `keep_firing`.
pub fn can_expire(alert: &Alert) -> bool {
    [FAILED, TIMED_OUT, BLOCKED, MISSED].contains(&alert.name())
}

fn failed_instances<'a>(
    context: &RuleContext<'a>,
    state: InstanceState,
) -> impl Iterator<Item = &'a FailedInstance> {
    context
        .records
        .failed_instances
        .iter()
        .filter(move |failed_instance| failed_instance.state == state)
}

fn base_alert(name: &str, severity: Severity, failed_instance: &FailedInstance) -> Alert {
    let FailedInstance { workflow, task, owner, run, .. } = failed_instance;
    Alert::new(name, severity).of_task(workflow, task, owner.as_deref()).in_run(*run)
}

fn describe_failure(FailedInstance { attempts, status, message, .. }: &FailedInstance) -> Text {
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

/// Ends the alert of an unfixed instance once it has been superseded or has expired.
fn expire_if_stale(
    context: &RuleContext<'_>,
    failed_instance: &FailedInstance,
    alert: Alert,
    has_effects: bool,
) -> Alert {
    let is_superseded = !has_effects && context.is_superseded(failed_instance);
    let may_end = is_superseded || context.has_expired(failed_instance.ended_at);
    match may_end && context.has_been_notified(&alert, failed_instance.ended_at) {
        true if is_superseded => {
            alert.ended(text!("A later run has succeeded.", "之后的运行已成功。"))
        }
        true => alert.expired(),
        false => alert,
    }
}

/// Gives an outcome to the alerts whose instances are being run again, or have been.
fn resolve_cleared(context: &RuleContext<'_>, name: &str, outcome: &Text, raised: &mut Vec<Alert>) {
    let is_cleared = |alert: &&Alert| {
        let run = alert.label(label::RUN).and_then(|run| run.parse().ok()).map(RunKey);
        let task = alert.label(label::TASK).unwrap_or_default();
        run.is_some_and(|run| {
            context.is_planned(run) && context.failed_instance(run, task).is_none()
        })
    };
    let ended = context.firing_alerts(name).filter(is_cleared);
    raised.extend(
        ended.map(|alert| alert.clone().with(annotation::REPLACES, "").ended(outcome.clone())),
    );
}
