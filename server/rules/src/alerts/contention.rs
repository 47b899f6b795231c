//! An instance's expected critical path, and the slot waits along it.

use std::iter::successors;

use landfall_model::time::{Millis, Moment};
use landfall_predictor::explain::Limit;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;

use super::context::RuleContext;

/// Returns the expected critical path, from the instance back through its latest upstream.
pub fn path(context: &RuleContext<'_>, instance: InstanceId) -> impl Iterator<Item = InstanceId> {
    successors(Some(instance), |&step| last_upstream(context, step))
}

/// Returns the task that an instance is waiting for now, which may be itself.
pub fn bottleneck(context: &RuleContext<'_>, instance: InstanceId) -> InstanceId {
    path(context, instance).last().unwrap_or(instance)
}

/// Returns the median end, or the earliest possible end if the forecast is a guess.
pub fn end(context: &RuleContext<'_>, instance: InstanceId) -> Moment {
    let prediction = context.predictions.of(instance);
    let forecast = prediction.row.and_then(|row| row.end).filter(|_| !prediction.is_guessed);
    forecast.map_or(prediction.earliest_end, |[_, median, _]| median)
}

/// Returns whether a pool or queue is on a shared resource that is already full.
pub fn is_saturated(context: &RuleContext<'_>, limit: &Limit) -> bool {
    context.input.live_forecast.is_some_and(|live| live.saturated.contains(limit))
}

/// Returns the pools and queues of the tasks on the instance's expected critical path.
pub fn limits_on_path(context: &RuleContext<'_>, instance: InstanceId) -> Vec<Limit> {
    let plan = context.plan;
    let limits = path(context, instance).flat_map(|step| {
        let pools =
            plan.pools_of(step).iter().map(|usage| Limit::Pool(plan.pool(usage.0).name.clone()));
        pools.chain(plan.queue_of(step).map(|queue| Limit::Queue(plan.queue(queue).name.clone())))
    });
    limits.collect()
}

/// Returns the path's longest expected slot wait, if the waits add up to the expected lateness and
/// to `least`.
pub fn longest_slot_wait<'a>(
    context: &RuleContext<'a>,
    instance: InstanceId,
    deadline: Moment,
    least: Millis,
) -> Option<(InstanceId, &'a Limit, Millis)> {
    let late = (end(context, instance) - deadline).max(least);
    let waits = path(context, instance).filter_map(|step| {
        let tick = context.tick(step).max(context.now);
        let ready = last_upstream(context, step).map_or(tick, |before| end(context, before));
        Some((
            context.predictions.of(step).row?.start? - ready,
            step,
            busiest_limit(context, step)?,
        ))
    });
    let waits: Vec<_> = waits.collect();
    let total = Millis(waits.iter().map(|(wait, ..)| wait.0).sum());
    let (wait, waiting, limit) = waits.into_iter().max().filter(|_| total >= late)?;
    Some((waiting, limit, wait))
}

fn last_upstream(context: &RuleContext<'_>, instance: InstanceId) -> Option<InstanceId> {
    let Progress::Waiting { .. } = context.progress(instance) else { return None };
    let upstream = context.plan.upstream(instance).iter().copied();
    let unfinished =
        upstream.filter(|&parent| !matches!(context.progress(parent), Progress::Ended { .. }));
    let tick = context.tick(instance);
    unfinished.max_by_key(|&parent| end(context, parent)).filter(|&last| end(context, last) >= tick)
}

/// Returns the instance's pool or queue with the most expected waiting work, if any.
fn busiest_limit<'a>(context: &RuleContext<'a>, instance: InstanceId) -> Option<&'a Limit> {
    let plan = context.plan;
    let is_own = |limit: &Limit| match limit {
        Limit::Pool(name) => {
            plan.pools_of(instance).iter().any(|usage| plan.pool(usage.0).name == *name)
        }
        Limit::Queue(name) => {
            plan.queue_of(instance).is_some_and(|queue| plan.queue(queue).name == *name)
        }
    };
    let own =
        context.input.live_forecast?.load.series.iter().filter(|series| is_own(&series.limit));
    let waiting = own.map(|series| (series.waiting.iter().sum::<f32>(), &series.limit));
    Some(waiting.filter(|entry| entry.0 > 0.0).max_by(|one, other| one.0.total_cmp(&other.0))?.1)
}
