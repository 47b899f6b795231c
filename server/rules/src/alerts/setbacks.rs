//! Remembers, for each SLA, the task on or near its critical path that has lost the most time. By the time
//! that the SLA is at risk, that task may have ended.

use std::collections::HashMap;

use landfall_alerting::catalogue::{self, length};
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_store::IncidentKind;

use super::cause::{self, Cause};
use super::contention;
use super::context::{InstanceName, RuleContext};

/// A task has a setback once it has lost this share of its usual duration.
const MIN_OVERRUN: f64 = 0.25;

#[derive(Default)]
pub struct Setbacks {
    /// When each task that an SLA is waiting for first started, or was first seen waiting again.
    started: HashMap<InstanceName, Moment>,
    /// By SLA.
    largest: HashMap<InstanceName, Setback>,
}

#[derive(Clone)]
pub struct Setback {
    pub cause: Cause,
    /// The task is still losing time.
    pub is_current: bool,
    /// The task has been retried, or has taken at least twice its usual time. A smaller overrun
    /// happens every night.
    pub is_severe: bool,
}

impl Setbacks {
    /// `slas` are the open SLAs. The setbacks of all others are forgotten.
    pub fn update(&mut self, context: &RuleContext<'_>, slas: &[InstanceId]) {
        let Self { started, mut largest } = std::mem::take(self);
        for &sla in slas {
            let name = context.instance_name(sla);
            let earlier = largest.remove(&name).map(|Setback { cause, is_severe, .. }| {
                let cause = Cause { text: cause.past_text.clone(), remedy: None, ..cause };
                Setback { cause, is_current: false, is_severe }
            });
            let bottleneck = contention::bottleneck(context, sla);
            let candidates =
                contention::near_critical(context, sla).into_iter().chain([bottleneck]);
            let current = candidates.filter_map(|task| {
                let setback = setback(context, task, self.first_start(context, task, &started)?)?;
                (task == bottleneck || setback.is_severe).then_some(setback)
            });
            let current = current.max_by_key(|setback| setback.cause.delay);
            let kept = match (earlier, current) {
                (Some(earlier), Some(current))
                    if earlier.cause.delay > current.cause.delay
                        && earlier.cause.root != current.cause.root =>
                {
                    Some(earlier)
                }
                (earlier, current) => current.or(earlier),
            };
            self.largest.extend(kept.map(|setback| (name, setback)));
        }
    }

    /// Returns and remembers when a task first started. `earlier` is from the last update.
    fn first_start(
        &mut self,
        context: &RuleContext<'_>,
        task: InstanceId,
        earlier: &HashMap<InstanceName, Moment>,
    ) -> Option<Moment> {
        let since = match context.progress(task) {
            Progress::Running { since, .. } => since,
            Progress::Waiting { not_before: Some(_), .. } => context.now,
            _ => return None,
        };
        let name = context.instance_name(task);
        // A task that someone has cleared starts afresh.
        let repair = context.run_key(task).and_then(|run| context.repair(run, &name.1));
        let first = earlier
            .get(&name)
            .filter(|&&first| repair.is_none_or(|repair| repair.made_at <= first));
        let first = first.map_or(since, |&first| first.min(since));
        self.started.insert(name, first);
        Some(first)
    }

    pub fn of(&self, sla: &InstanceName) -> Option<&Setback> {
        self.largest.get(sla)
    }
}

/// Returns the time that an unfinished instance has lost since its first start, if any.
fn setback(context: &RuleContext<'_>, instance: InstanceId, started: Moment) -> Option<Setback> {
    let (name, prediction) = (cause::name(context, instance), context.predictions.of(instance));
    let usual = prediction.usual.map(|usual| usual.max(prediction.expected));
    let overrun = usual.map_or(Millis::ZERO, |usual| context.now - (started + usual));
    let at = |kind, text| Cause::at(context, kind, instance, text);
    let attempt_start = match context.progress(instance) {
        Progress::Running { since, .. } => since,
        Progress::Waiting { not_before, .. } => not_before?.max(context.now),
        Progress::Ended { .. } => return None,
    };
    if context.snapshot.dispatcher.failures(instance) > 0 {
        let delay = overrun.max(attempt_start - started);
        let cause = at(IncidentKind::Retried, catalogue::is_retried(&name, &length(delay)))
            .afterwards(catalogue::was_retried(&name, &length(delay)));
        let cause = Cause { began_at: Some(started), delay, ..cause };
        return Some(Setback { cause, is_current: true, is_severe: true });
    }
    let usual = usual.filter(|usual| overrun.as_seconds() > MIN_OVERRUN * usual.as_seconds())?;
    // Only a sensor starts again without having failed.
    let is_deferred = attempt_start > started;
    let cause = if prediction.is_waiting_for_arrival || is_deferred {
        at(IncidentKind::LateArrival, catalogue::waits_for_arrival(&name, &length(overrun)))
            .afterwards(catalogue::arrived_late(&name, &length(overrun)))
            .with_remedy(catalogue::ask_supplier(&name))
    } else {
        let (so_far, mean) = (length(context.now - started), length(prediction.usual?));
        at(IncidentKind::Slow, catalogue::running_long(&name, &so_far, &mean))
            .afterwards(catalogue::ran_long(&name, &length(overrun)))
            .with_remedy(catalogue::check_log(&name))
    };
    let cause = Cause { began_at: Some(started + usual), delay: overrun, ..cause };
    Some(Setback { cause, is_current: true, is_severe: overrun >= usual })
}
