//! Instances that take too long to start or to end, and queues that keep them waiting.

use std::collections::HashSet;

use landfall_alerting::AlertKind::{
    NoWorker, QueueBackedUp, TaskNotStarted, TaskSlow, TaskStuck, UpstreamMissing,
};
use landfall_alerting::{Alert, AlertKind, Severity, Term, annotation, catalogue, label};
use landfall_model::state::InstanceState;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::explain::Limit;
use landfall_scheduler::dispatch::{Progress, Waiting};
use landfall_scheduler::plan::{InstanceId, Obstacle};
use landfall_store::{IncidentKind, RunKey};

use super::alert_ext::AlertExt as _;
use super::context::{Rule, RuleContext};
use super::estimate::estimate;
use super::incidents::Incidents;
use super::{cause, contention};

pub const RULES: &[Rule] = &[not_started, stuck, backed_up];

pub fn slow(context: &RuleContext<'_>, incidents: &Incidents, raised: &mut Vec<Alert>) {
    let (factor, margin) = (context.settings.slow_factor, context.settings.slow_margin);
    // The owner of a task that holds up an SLA is told without waiting for `slow_margin`.
    for cause in incidents.all_active() {
        let root = cause.root.split_once('/').zip(cause.tick);
        let root =
            root.filter(|_| matches!(cause.kind, IncidentKind::Slow | IncidentKind::LateArrival));
        let Some(instance) =
            root.and_then(|((workflow, task), tick)| context.find(workflow, task, tick))
        else {
            continue;
        };
        let usual = context.predictions.of(instance).usual.unwrap_or_default();
        if cause.delay.as_seconds() > (factor - 1.0) * usual.as_seconds() {
            let alert =
                context.alert(TaskSlow, Severity::Warning, instance).summary(cause.text.clone());
            raised.push(
                alert.with_text(annotation::REMEDY, cause.remedy.clone().unwrap_or_default()),
            );
        }
    }
    for instance in context.watched() {
        let Progress::Running { since, .. } = context.progress(instance) else { continue };
        let (length, prediction) = (context.now - since, context.predictions.of(instance));
        let Some(usual) = prediction.usual else { continue };
        // Allow more time if the features, such as input size, predict a longer run.
        let expected =
            Some(prediction.expected).filter(|expected| expected.0 > usual.0 + usual.0 / 2);
        if length.as_seconds() > factor * expected.unwrap_or(usual).as_seconds()
            && length.0 > usual.0 + margin.0
        {
            let summary =
                catalogue::task_slow(&catalogue::length(length), &catalogue::length(usual));
            let name = cause::name(context, instance);
            let remedy = match prediction.is_waiting_for_arrival {
                true => catalogue::ask_supplier(&name),
                false => catalogue::check_log(&name),
            };
            let alert = context.alert(TaskSlow, Severity::Warning, instance).summary(summary);
            raised.push(alert.with_text(annotation::REMEDY, remedy));
        }
    }
    // The first alert with a fingerprint wins, so these are the alerts not raised above.
    for alert in context.firing_alerts(TaskSlow) {
        let run = alert.label(label::RUN).and_then(|run| run.parse().ok()).map(RunKey);
        let instance = run
            .zip(alert.label(label::TASK))
            .and_then(|(run, task)| context.find_in_run(run, task));
        let failure = run
            .zip(alert.label(label::TASK))
            .and_then(|(run, task)| context.failed_instance(run, task));
        raised.push(match instance.map(|instance| context.progress(instance)) {
            Some(Progress::Ended { ending: InstanceState::Success, at }) => {
                let alert = alert.clone().with_time(annotation::LANDED, at);
                alert.ended_as(Term::Finished, catalogue::slow_task_finished())
            }
            Some(
                Progress::Running { failures: 0, .. }
                | Progress::Waiting { failures: 0, not_before: Some(_) },
            ) => alert.clone(),
            Some(Progress::Running { .. }) if context.input.live_forecast.is_none() => {
                alert.clone()
            }
            None if failure.is_none() => {
                alert.clone().ended_as(Term::Finished, catalogue::slow_task_ended())
            }
            // An attempt that failed or was stopped has not recovered.
            _ => alert.clone().expired(),
        });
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
        // No start could have met a latest start from before the task was ready. `SlaAtRisk`
        // reports that case. Nor can anyone here start another scheduler's task.
        let upstream = context.plan.upstream(instance).iter();
        let ends = upstream.map(|&parent| context.predictions.of(parent).earliest_end);
        let ready = ends.fold(context.tick(instance), Moment::max);
        let latest = prediction.latest_start.filter(|start| (ready..context.now).contains(start));
        let Some(latest) =
            latest.filter(|_| context.source_of(context.names(instance).0).is_none())
        else {
            continue;
        };
        if is_reliable.get_or_insert_with(|| reliable_latest_starts(context))[instance.index()] {
            let alert = (context.alert(TaskNotStarted, Severity::Warning, instance))
                .with_time("latest_start", latest)
                .summary(catalogue::should_have_started());
            raised.push(cause::of_progress(context, instance).annotate(alert));
        }
    }
    // A late start is no recovery, and the SLA's own alert reports the result.
    context.expire_rest(TaskNotStarted, raised);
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
        let limit = Limit::Queue(context.plan.queue(queue).name.clone());
        let (name, slots) = (cause::limit_name(&limit), context.plan.queue(queue).slots);
        let remedy = match contention::is_saturated(context, &limit) {
            true => catalogue::slow_each_other(&name),
            false => catalogue::add_queue_slots(),
        };
        let alert = (Alert::of_kind(QueueBackedUp, Severity::Warning).with_label("queue", name))
            .with_label(label::ROOT_CAUSE, format!("queue:{name}"))
            .summary(catalogue::queue_backed_up(&length, &slots))
            .with_text(annotation::REMEDY, remedy);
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

/// Returns, by instance, whether its latest start is based on history and on an SLA that is at risk.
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
                || context.plan.sla_deadline(instance).is_some_and(|sla| {
                    let estimate = estimate(context, instance, sla.deadline);
                    sla.deadline >= context.now
                        && estimate
                            .is_some_and(|estimate| estimate.is_at_risk(context, sla.deadline))
                });
        }
    }
    is_known.into_iter().zip(is_useful).map(|(known, useful)| known && useful).collect()
}
