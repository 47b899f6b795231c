//! Remembers, for each SLA, the task upstream that has lost the most time. By the time
//! that the SLA is at risk, that task may have ended.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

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
    /// When each unfinished task first started, or was first seen waiting to start again.
    started: HashMap<InstanceName, Moment>,
    /// By SLA.
    largest: HashMap<InstanceName, Setback>,
}

#[derive(Clone)]
pub struct Setback {
    pub cause: Cause,
    /// The task is still losing time.
    pub is_current: bool,
    /// The task has been retried, has waited for late data, or has taken twice its usual time.
    /// A smaller overrun happens every night.
    pub is_severe: bool,
    /// The task has been on the SLA's critical path.
    pub is_critical: bool,
}

impl Setbacks {
    /// `slas` are the open SLAs. The setbacks of all others are forgotten.
    pub fn update(&mut self, context: &RuleContext<'_>, slas: &[InstanceId]) {
        let Self { started, mut largest } = std::mem::take(self);
        let current = context.watched().filter_map(|task| {
            Some((task, setback(context, task, self.first_start(context, task, &started)?)?))
        });
        let current: HashMap<_, _> = current.collect();
        let severe = largest_severe_upstream(context, &current);
        for &sla in slas {
            let name = context.instance_name(sla);
            let mut kept = largest.remove(&name).map(|earlier| {
                let cause =
                    Cause { text: earlier.cause.past_text.clone(), remedy: None, ..earlier.cause };
                Setback { cause, is_current: false, ..earlier }
            });
            let bottleneck = (!current.is_empty()).then(|| contention::bottleneck(context, sla));
            for task in severe.get(&sla).copied().into_iter().chain(bottleneck) {
                let Some(setback) = current.get(&task) else { continue };
                let same = kept.as_ref().filter(|kept| kept.cause.root == setback.cause.root);
                let is_critical =
                    Some(task) == bottleneck || same.is_some_and(|same| same.is_critical);
                if same.is_some()
                    || kept.as_ref().is_none_or(|kept| kept.cause.delay <= setback.cause.delay)
                {
                    kept = Some(Setback { is_critical, ..setback.clone() });
                }
            }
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

/// For each instance behind a severe setback, the task with the largest. Waits for slots can make a
/// delay matter although the task is never expected to be on the critical path.
fn largest_severe_upstream(
    context: &RuleContext<'_>,
    setbacks: &HashMap<InstanceId, Setback>,
) -> HashMap<InstanceId, InstanceId> {
    let mut severe: Vec<_> = setbacks.iter().filter(|(_, setback)| setback.is_severe).collect();
    severe.sort_by_key(|&(&task, setback)| std::cmp::Reverse((setback.cause.delay, task)));
    let mut behind = HashMap::new();
    for (&task, _) in severe {
        let mut unvisited = vec![task];
        while let Some(instance) = unvisited.pop() {
            if let Entry::Vacant(entry) = behind.entry(instance) {
                entry.insert(task);
                unvisited.extend(context.plan.downstream(instance));
            }
        }
    }
    behind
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
        return Some(Setback { cause, is_current: true, is_severe: true, is_critical: false });
    }
    let usual = usual.filter(|usual| overrun.as_seconds() > MIN_OVERRUN * usual.as_seconds())?;
    // Only a sensor starts again without having failed.
    let is_deferred = attempt_start > started;
    let is_arrival = prediction.is_waiting_for_arrival || is_deferred;
    let cause = if is_arrival {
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
    Some(Setback {
        cause,
        is_current: true,
        is_severe: is_arrival || overrun >= usual,
        is_critical: false,
    })
}
