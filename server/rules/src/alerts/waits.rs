//! Instances that take too long to start or to end, and queues that keep them waiting.

use std::collections::HashSet;

use landfall_alerting::AlertKind::{
    NoWorker, QueueBackedUp, TaskNotStarted, TaskSlow, TaskStuck, UpstreamMissing,
};
use landfall_alerting::{Alert, AlertKind, Severity, annotation, catalogue, label};
use landfall_model::time::Millis;
use landfall_scheduler::dispatch::{Progress, Waiting};
use landfall_scheduler::plan::{InstanceId, Obstacle};

use super::alert_ext::AlertExt as _;
use super::cause;
use super::context::{Rule, RuleContext};

pub const RULES: &[Rule] = &[slow, not_started, stuck, backed_up];

fn slow(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    let (factor, margin) = (context.settings.slow_factor, context.settings.slow_margin);
    for instance in context.watched() {
        let Progress::Running { since, .. } = context.progress(instance) else { continue };
        let length = context.now - since;
        let Some(usual) = context.predictions.of(instance).usual else {
            raised.extend(keep_firing_alert(context, TaskSlow, instance));
            continue;
        };
        // Allow more time if the features, such as input size, predict a longer run.
        let expected = Some(context.predictions.of(instance).expected)
            .filter(|expected| expected.0 > usual.0 + usual.0 / 2);
        if length.as_seconds() > factor * expected.unwrap_or(usual).as_seconds()
            && length.0 > usual.0 + margin.0
        {
            raised.push(
                context
                    .alert(TaskSlow, Severity::Warning, instance)
                    .summary(catalogue::task_slow(&length, &usual)),
            );
        }
    }
}

/// Raises alerts only for instances that are neither waiting for upstream nor stuck.
fn not_started(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    let is_fresh = |&instance: &InstanceId| {
        context.progress(instance) == Progress::FRESH
            && context.predictions.of(instance).blocked_by.is_none()
    };
    let mut is_reliable = None;
    for instance in context.due.iter().copied().filter(is_fresh) {
        let prediction = context.predictions.of(instance);
        if prediction.row.is_none() {
            raised.extend(keep_firing_alert(context, TaskNotStarted, instance));
        }
        let Some(latest) = prediction.latest_start.filter(|&start| start < context.now) else {
            continue;
        };
        if is_reliable.get_or_insert_with(|| reliable_latest_starts(context))[instance.index()] {
            let alert = (context.alert(TaskNotStarted, Severity::Warning, instance))
                .with_time("latest_start", latest)
                .summary(catalogue::should_have_started());
            raised.push(cause::of_progress(context, instance).annotate(alert));
        }
    }
}

/// `UpstreamMissing`, `NoWorker` and `TaskStuck`: waits that will not end by themselves.
fn stuck(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    for instance in context.watched() {
        let is_held = matches!(context.progress(instance), Progress::Waiting { .. })
            && context.predictions.of(instance).blocked_by == Some(instance)
            && !context.snapshot.graph.run_of(instance).settings.paused;
        if !is_held {
            continue;
        }
        let has_no_worker = |queue| context.plan.queue(queue).slots == 0;
        let (kind, min_duration) = match context.plan.obstacles(instance) {
            [Obstacle::MissingRun { .. }, ..] => (UpstreamMissing, Millis::ZERO),
            [Obstacle::Cycle, ..] => (TaskStuck, Millis::ZERO),
            [] if context.due.binary_search(&instance).is_err() => continue,
            [] if context.plan.queue_of(instance).is_some_and(has_no_worker) => {
                (NoWorker, context.settings.worker_wait)
            }
            [] => (TaskStuck, Millis::ZERO),
        };
        let alert = context.alert(kind, Severity::Warning, instance);
        if context.has_lasted(&alert, min_duration) {
            raised.push(cause::of_progress(context, instance).annotate(alert));
        }
    }
}

/// Raises alerts for full queues. Backfills are expected to wait, so they are ignored.
fn backed_up(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    let (mut seen_queues, length) = (HashSet::new(), context.settings.queue_wait);
    for &instance in context.due.iter().filter(|&&instance| !context.is_backfill(instance)) {
        let queue =
            cause::full_queue(context, instance).filter(|queue| !seen_queues.contains(queue));
        let Some(queue) = queue else { continue };
        if !matches!(context.snapshot.dispatcher.waiting(instance), Some(Waiting::QueueFull { .. }))
        {
            continue;
        }
        seen_queues.insert(queue);
        let (name, slots) = (cause::queue_name(context, queue), context.plan.queue(queue).slots);
        let alert = (Alert::of_kind(QueueBackedUp, Severity::Warning).with_label("queue", name))
            .with_label(label::ROOT_CAUSE, format!("queue:{name}"))
            .summary(catalogue::queue_backed_up(&length, &slots))
            .with_text(annotation::REMEDY, catalogue::add_queue_slots());
        if context.has_lasted(&alert, length) {
            raised.push(alert);
        }
    }
}

/// Keeps a forecast-based alert unchanged until the first forecast after a restart.
fn keep_firing_alert(
    context: &RuleContext<'_>,
    kind: AlertKind,
    instance: InstanceId,
) -> Option<Alert> {
    let ((workflow, task), run) = (context.names(instance), context.run_key(instance)?.to_string());
    context.firing_alert(kind, [workflow, task, &run]).cloned()
}

/// Returns, by instance, whether its latest start is based on history and a future deadline.
fn reliable_latest_starts(context: &RuleContext<'_>) -> Vec<bool> {
    let count = context.plan.instance_count();
    let (mut is_known, mut is_useful) = (vec![true; count], vec![false; count]);
    for &instance in context.plan.upstream_first().iter().rev() {
        let (prediction, downstream) =
            (context.predictions.of(instance), context.plan.downstream(instance));
        if prediction.latest_start.is_some() && prediction.blocked_by.is_none() {
            is_known[instance.index()] = prediction.usual.is_some()
                && downstream.iter().all(|child| is_known[child.index()]);
            is_useful[instance.index()] = downstream.iter().any(|child| is_useful[child.index()])
                || context
                    .plan
                    .sla_deadline(instance)
                    .is_some_and(|sla| sla.deadline >= context.now);
        }
    }
    is_known.into_iter().zip(is_useful).map(|(known, useful)| known && useful).collect()
}
