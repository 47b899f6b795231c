//! Instances that take too long to start or to end, and queues that keep them waiting.

use std::collections::HashSet;

use landfall_alerting::{Alert, Severity, annotation, label};
use landfall_scheduler::dispatch::{Progress, Waiting};
use landfall_scheduler::plan::{InstanceId, Obstacle};
use landfall_scheduler::time::Millis;

use super::case::Case;
use super::cause;
use super::words::Wording as _;

pub const SLOW: &str = "TaskSlow";
const NOT_STARTED: &str = "TaskNotStarted";

pub fn slow(case: &Case<'_>, raised: &mut Vec<Alert>) {
    let (factor, margin) = (case.settings.slow_factor, case.settings.slow_margin);
    for instance in case.watched() {
        let Progress::Running { since, .. } = case.progress(instance) else { continue };
        let length = case.now - since;
        let Some(usual) = case.foresight.of(instance).usual else {
            raised.extend(as_it_was(case, SLOW, instance));
            continue;
        };
        // A night with several times the input is not slow for taking several times as long.
        let expected =
            Some(case.foresight.of(instance).expected).filter(|it| it.0 > usual.0 + usual.0 / 2);
        if length.as_seconds() > factor * expected.unwrap_or(usual).as_seconds()
            && length.0 > usual.0 + margin.0
        {
            raised.push(case.alert(SLOW, Severity::Warning, instance).summary(text!(
                "It has run for {length}, and usually takes {usual}.",
                "已运行 {length}，通常只需 {usual}。",
            )));
        }
    }
}

/// Only an instance that waits for nothing upstream is blamed, and none that is stuck.
pub fn not_started(case: &Case<'_>, raised: &mut Vec<Alert>) {
    let is_fresh = |&it: &InstanceId| {
        case.progress(it) == Progress::FRESH && case.foresight.of(it).doomed_by.is_none()
    };
    let mut is_founded = None;
    for instance in case.due.iter().copied().filter(is_fresh) {
        let ahead = case.foresight.of(instance);
        if ahead.row.is_none() {
            raised.extend(as_it_was(case, NOT_STARTED, instance));
        }
        let Some(latest) = ahead.latest_start.filter(|&it| it < case.now) else { continue };
        if is_founded.get_or_insert_with(|| founded_starts(case))[instance.index()] {
            let alert = (case.alert(NOT_STARTED, Severity::Warning, instance))
                .with_time("latest_start", latest)
                .summary(text!(
                    "It should have started by now for an SLA to be safe.",
                    "为保障 SLA，该任务此时应已启动。",
                ));
            raised.push(cause::of_standing(case, instance).explain(alert));
        }
    }
}

/// `UpstreamMissing`, `NoWorker` and `TaskStuck`: waits that will not end by themselves.
pub fn stuck(case: &Case<'_>, raised: &mut Vec<Alert>) {
    for instance in case.watched() {
        let is_held = matches!(case.progress(instance), Progress::Waiting { .. })
            && case.foresight.of(instance).doomed_by == Some(instance)
            && !case.snapshot.graph.run_of(instance).settings.paused;
        if !is_held {
            continue;
        }
        let has_no_worker = |queue| case.plan.queue(queue).slots == 0;
        let (name, patience) = match case.plan.obstacles(instance) {
            [Obstacle::MissingRun { .. }, ..] => ("UpstreamMissing", Millis::ZERO),
            [Obstacle::Cycle, ..] => ("TaskStuck", Millis::ZERO),
            [] if case.due.binary_search(&instance).is_err() => continue,
            [] if case.plan.queue_of(instance).is_some_and(has_no_worker) => {
                ("NoWorker", case.settings.worker_wait)
            }
            [] => ("TaskStuck", Millis::ZERO),
        };
        let alert = case.alert(name, Severity::Warning, instance);
        if case.has_lasted(&alert, patience) {
            raised.push(cause::of_standing(case, instance).explain(alert));
        }
    }
}

/// A backfill is meant to wait, so it backs nothing up.
pub fn backed_up(case: &Case<'_>, raised: &mut Vec<Alert>) {
    let (mut found, length) = (HashSet::new(), case.settings.queue_wait);
    for &instance in case.due.iter().filter(|&&it| !case.is_backfill(it)) {
        let queue = cause::full_queue(case, instance).filter(|it| !found.contains(it));
        let Some(queue) = queue else { continue };
        if !matches!(case.snapshot.dispatcher.waiting(instance), Some(Waiting::QueueFull { .. })) {
            continue;
        }
        found.insert(queue);
        let (name, slots) = (cause::queue_name(case, queue), case.plan.queue(queue).slots);
        let alert = (Alert::new("QueueBackedUp", Severity::Warning).with_label("queue", name))
            .with_label(label::ROOT_CAUSE, format!("queue:{name}"))
            .summary(text!(
                "Tasks have been waiting for its slots for over {length}. Slots: {slots}.",
                "任务等待槽位已持续超过 {length}。槽位数：{slots}。",
            ))
            .saying(annotation::REMEDY, text!("Give it more slots.", "请增加槽位。"));
        if case.has_lasted(&alert, length) {
            raised.push(alert);
        }
    }
}

/// Until the first forecast after a restart, an alert that needs one neither starts nor stops.
fn as_it_was(case: &Case<'_>, name: &str, instance: InstanceId) -> Option<Alert> {
    let ((workflow, task), run) = (case.names(instance), case.run_key(instance)?.to_string());
    case.was_firing([name, workflow, task, &run]).cloned()
}

/// By instance: whether its latest start rests on history alone, and serves a deadline that is
/// still ahead.
fn founded_starts(case: &Case<'_>) -> Vec<bool> {
    let count = case.plan.instance_count();
    let (mut is_known, mut is_useful) = (vec![true; count], vec![false; count]);
    for &instance in case.plan.upstream_first().iter().rev() {
        let (ahead, downstream) = (case.foresight.of(instance), case.plan.downstream(instance));
        if ahead.latest_start.is_some() && ahead.doomed_by.is_none() {
            is_known[instance.index()] =
                ahead.usual.is_some() && downstream.iter().all(|it| is_known[it.index()]);
            is_useful[instance.index()] = downstream.iter().any(|it| is_useful[it.index()])
                || case.plan.promise(instance).is_some_and(|it| it.deadline >= case.now);
        }
    }
    is_known.into_iter().zip(is_useful).map(|(known, useful)| known && useful).collect()
}
