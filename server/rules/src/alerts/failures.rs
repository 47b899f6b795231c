//! `TaskFailed`, `TaskTimedOut` and `TaskBlocked`: instances that have ended without success.

use std::collections::HashMap;

use landfall_alerting::AlertKind::{SlaMissed, TaskBlocked, TaskFailed, TaskSlow, TaskTimedOut};
use landfall_alerting::{Alert, AlertKind, Severity, Text, annotation, catalogue, label};
use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_store::{FailedInstance, RunKey};

use super::alert_ext::AlertExt as _;
use super::cause;
use super::context::{Rule, RuleContext};

pub const RULES: &[Rule] = &[blocked, failed];

fn blocked(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    for failure in failed_instances(context, InstanceState::Blocked) {
        let alert = base_alert(TaskBlocked, Severity::Warning, failure);
        let alert = cause::of_failure(context, failure).annotate(alert);
        raised.push(expire_if_stale(context, failure, alert, false));
    }
    resolve_cleared(context, TaskBlocked, &catalogue::no_longer_blocked(), raised);
}

/// Raises failure alerts. Each has the severity of its worst effect, and fires while it has any.
fn failed(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    let mut effects = HashMap::new();
    for alert in raised.iter().filter(|alert| alert.annotation(annotation::OUTCOME).is_none()) {
        let root = alert.label(label::ROOT_CAUSE).unwrap_or_default().to_owned();
        let worst = effects.entry(root).or_insert(Severity::Warning);
        *worst = alert.severity().max(*worst);
    }
    for failure in failed_instances(context, InstanceState::Failed) {
        let effect = effects.get(&format!("{}/{}", failure.workflow, failure.task)).copied();
        let severity = effect.unwrap_or(Severity::Warning);
        let mut alert =
            base_alert(TaskFailed, severity, failure).summary(describe_failure(failure));
        if matches!(failure.status, Some(AttemptStatus::Failed | AttemptStatus::TimedOut)) {
            let (diagnosis, remedy) = context.diagnosis(failure);
            alert = (alert.with_text(annotation::CAUSE, diagnosis.unwrap_or_default()))
                .with_text(annotation::REMEDY, remedy.unwrap_or_default())
                .with(annotation::LOG, failure.excerpt.as_deref().unwrap_or_default());
        }
        raised.push(expire_if_stale(
            context,
            failure,
            alert.with(annotation::REPLACES, TaskSlow.name()),
            effect.is_some(),
        ));
        if failure.status == Some(AttemptStatus::TimedOut) {
            let alert = base_alert(TaskTimedOut, Severity::Warning, failure)
                .summary(describe_failure(failure));
            raised.push(expire_if_stale(context, failure, alert, effect.is_some()));
        }
    }
    for kind in [TaskFailed, TaskTimedOut] {
        resolve_cleared(context, kind, &catalogue::cleared_or_marked(), raised);
    }
}

/// Returns whether the alert's kind stops after `keep_firing`.
pub fn can_expire(alert: &Alert) -> bool {
    [TaskFailed, TaskTimedOut, TaskBlocked, SlaMissed].map(AlertKind::name).contains(&alert.name())
}

fn failed_instances<'a>(
    context: &RuleContext<'a>,
    state: InstanceState,
) -> impl Iterator<Item = &'a FailedInstance> {
    context.records.failed_instances.iter().filter(move |failure| failure.state == state)
}

fn base_alert(kind: AlertKind, severity: Severity, failure: &FailedInstance) -> Alert {
    let FailedInstance { workflow, task, owner, run, .. } = failure;
    Alert::of_kind(kind, severity).of_task(workflow, task, owner.as_deref()).in_run(*run)
}

fn describe_failure(FailedInstance { attempts, status, message, .. }: &FailedInstance) -> Text {
    let message = message.as_deref().unwrap_or_default().trim_end_matches('.');
    match status {
        None => catalogue::marked_without_running(),
        Some(AttemptStatus::Lost) => catalogue::attempt_lost(&attempts, &message),
        Some(AttemptStatus::Failed | AttemptStatus::TimedOut) => {
            catalogue::attempt_failed(&attempts, &message)
        }
        Some(_) => catalogue::marked_failed(),
    }
}

/// Ends the alert of an unfixed instance once it has been superseded or has expired.
fn expire_if_stale(
    context: &RuleContext<'_>,
    failure: &FailedInstance,
    alert: Alert,
    has_effects: bool,
) -> Alert {
    let is_superseded = !has_effects && context.is_superseded(failure);
    let may_end = is_superseded || context.has_expired(failure.ended_at);
    match may_end && context.has_been_notified(&alert, failure.ended_at) {
        true if is_superseded => alert.ended(catalogue::later_run_succeeded()),
        true => alert.expired(),
        false => alert,
    }
}

/// Resolves the alerts of instances that were cleared or marked.
fn resolve_cleared(
    context: &RuleContext<'_>,
    kind: AlertKind,
    outcome: &Text,
    raised: &mut Vec<Alert>,
) {
    let is_cleared = |alert: &&Alert| {
        let run = alert.label(label::RUN).and_then(|run| run.parse().ok()).map(RunKey);
        let task = alert.label(label::TASK).unwrap_or_default();
        run.is_some_and(|run| {
            context.is_planned(run) && context.failed_instance(run, task).is_none()
        })
    };
    let ended = context.firing_alerts(kind).filter(is_cleared);
    raised.extend(
        ended.map(|alert| alert.clone().with(annotation::REPLACES, "").ended(outcome.clone())),
    );
}
