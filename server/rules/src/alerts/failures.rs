//! `TaskFailed`, `TaskTimedOut` and `TaskBlocked`: instances that have ended without success.

use std::collections::HashMap;

use landfall_alerting::AlertKind::{SlaMissed, TaskBlocked, TaskFailed, TaskSlow, TaskTimedOut};
use landfall_alerting::{Alert, AlertKind, Severity, Term, Text, annotation, catalogue, label};
use landfall_engine::clear_command;
use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_scheduler::dispatch::Progress;
use landfall_store::{FailedInstance, RunKey};

use super::alert_ext::AlertExt as _;
use super::cause;
use super::context::RuleContext;
use super::incidents::Incidents;

pub fn blocked(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    for failure in failed_instances(context, InstanceState::Blocked) {
        let alert = base_alert(TaskBlocked, Severity::Warning, failure);
        let alert = cause::of_failure(context, failure).annotate(alert);
        raised.push(expire_if_stale(context, failure, alert, false));
    }
    let unblocked = context.firing_alerts(TaskBlocked).filter(|alert| {
        instance_of(alert).is_some_and(|(run, task)| context.failed_instance(run, task).is_none())
            && !context.has_outlived(alert)
    });
    raised.extend(
        unblocked
            .map(|alert| alert.clone().ended_as(Term::Unblocked, catalogue::no_longer_blocked())),
    );
}

/// Raises failure alerts. Each has the severity of its worst effect, and fires while it has any.
pub fn failed(context: &RuleContext<'_>, incidents: &Incidents, raised: &mut Vec<Alert>) {
    let mut effects = HashMap::new();
    for alert in raised.iter().filter(|alert| alert.annotation(annotation::OUTCOME).is_none()) {
        let root = alert.label(label::ROOT_CAUSE).unwrap_or_default().to_owned();
        let worst = effects.entry(root).or_insert(Severity::Warning);
        *worst = alert.severity().max(*worst);
    }
    for failure in failed_instances(context, InstanceState::Failed) {
        let effect = effects.get(&format!("{}/{}", failure.workflow, failure.task)).copied();
        let severity = effect.unwrap_or(Severity::Warning);
        let repair = context.repair(failure.run, &failure.task).filter(|repair| !repair.is_mark);
        let again = repair.map(|_| catalogue::failed_again()).unwrap_or_default();
        let mut alert = (base_alert(TaskFailed, severity, failure))
            .summary(again.and(describe_failure(failure)))
            .with(annotation::OCCURRENCE, failure.attempts)
            .with_text(annotation::REMEDY, catalogue::fix_and_rerun())
            .with_text(annotation::RERUN, rerun(context, failure));
        if matches!(failure.status, Some(AttemptStatus::Failed | AttemptStatus::TimedOut)) {
            let (diagnosis, remedy) = context.diagnosis(failure);
            alert = (alert.with_text(annotation::CAUSE, diagnosis.unwrap_or_default()))
                .with_text(annotation::REMEDY, remedy.unwrap_or_else(catalogue::fix_and_rerun))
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
                .summary(describe_failure(failure))
                .with(annotation::OCCURRENCE, failure.attempts);
            raised.push(expire_if_stale(context, failure, alert, effect.is_some()));
        }
    }
    let firing =
        [TaskFailed, TaskTimedOut].into_iter().flat_map(|kind| context.firing_alerts(kind));
    raised.extend(firing.filter_map(|alert| after_repair(context, incidents, alert)));
}

fn rerun(
    context: &RuleContext<'_>,
    FailedInstance { workflow, task, run, .. }: &FailedInstance,
) -> Text {
    match context.source_of(workflow) {
        Some(source) => catalogue::rerun_in(&source),
        None => Text::untranslated(clear_command(workflow, task, *run)),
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
    let message = catalogue::message(message.as_deref().unwrap_or_default().trim_end_matches('.'));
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
    if context.is_redone(failure) {
        return alert.with(annotation::REPLACES, "").ended(catalogue::later_run_succeeded());
    }
    let is_superseded = !has_effects && context.is_superseded(failure);
    let may_end = is_superseded || context.has_expired(failure.ended_at);
    match may_end && context.has_been_notified(&alert, failure.ended_at) {
        true if is_superseded => alert.ended(catalogue::later_run_succeeded()),
        true => alert.expired(),
        false => alert,
    }
}

fn instance_of(alert: &Alert) -> Option<(RunKey, &str)> {
    Some((RunKey(alert.label(label::RUN)?.parse().ok()?), alert.label(label::TASK)?))
}

/// Follows a failure that was cleared or marked. A clear is not yet a recovery, so the alert keeps
/// firing, without reminders, until the rerun has succeeded.
fn after_repair(context: &RuleContext<'_>, incidents: &Incidents, alert: &Alert) -> Option<Alert> {
    let (run, task) = instance_of(alert)?;
    match context.failed_instance(run, task).map(|failure| failure.state) {
        Some(InstanceState::Failed) => return None,
        Some(_) => return Some(alert.clone().expired()),
        None => {}
    }
    let repair = context.repair(run, task);
    let incident = alert.incident().and_then(|id| incidents.set.get(id));
    let bare = Alert { labels: alert.labels.clone(), ..Alert::default() }
        .in_run(run)
        .with(annotation::MENDED_BY, repair.map_or("", |repair| &repair.made_by));
    let mended_at = match context.find_in_run(run, task).map(|instance| context.progress(instance))
    {
        Some(Progress::Ended { ending, at }) if !ending.is_failure() => at,
        Some(Progress::Ended { .. }) => {
            return Some(alert.clone()).filter(|_| !context.has_outlived(alert));
        }
        Some(_)
            if context.is_unsent(alert) && alert.annotation(annotation::REMINDERS).is_none() =>
        {
            return None;
        }
        Some(_) => {
            let occurrence = alert.annotation(annotation::OCCURRENCE).unwrap_or_default();
            let waiting = bare.summary(catalogue::runs_again()).with(annotation::REMINDERS, "off");
            return Some(waiting.with(annotation::OCCURRENCE, occurrence));
        }
        None => incident?.incident.mended_at?,
    };
    Some(match repair.is_some_and(|repair| repair.is_mark) {
        true => bare
            .with_time(annotation::MENDED_AT, mended_at)
            .ended_as(Term::Mended, catalogue::marked_as_done()),
        false => bare
            .with_time(annotation::LANDED, mended_at)
            .ended_as(Term::Mended, catalogue::rerun_succeeded()),
    })
}
