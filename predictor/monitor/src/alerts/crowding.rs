//! The path that the forecast expects to hold an instance up, and the waits for slots along it.

use std::iter::successors;

use landfall_predictor::explain::Limit;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::time::{Millis, Moment};

use super::case::Case;

/// The instance, then each time the upstream that is expected to end last, back to one that waits
/// for no other.
pub fn path(case: &Case<'_>, instance: InstanceId) -> impl Iterator<Item = InstanceId> {
    successors(Some(instance), |&it| last_upstream(case, it))
}

/// The longest coming wait on the path, with who waits and for what. It is `None` unless the path
/// has yet to begin, and would end in time without its waits.
pub fn ahead_of<'a>(
    case: &Case<'a>,
    instance: InstanceId,
    deadline: Moment,
) -> Option<(InstanceId, &'a Limit, Millis)> {
    let first = path(case, instance).last()?;
    let late = end(case, instance) - deadline;
    if case.plan.tick(case.plan.run_of(first)) <= case.now || late <= Millis::ZERO {
        return None;
    }
    let waits = path(case, instance).filter_map(|it| {
        let tick = case.plan.tick(case.plan.run_of(it));
        let ready = last_upstream(case, it).map_or(tick, |before| end(case, before));
        Some((case.foresight.of(it).row?.start? - ready, it, fullest(case, it)?))
    });
    let waits: Vec<_> = waits.collect();
    let total = Millis(waits.iter().map(|(wait, ..)| wait.0).sum());
    let (wait, victim, limit) = waits.into_iter().max().filter(|_| total >= late)?;
    Some((victim, limit, wait))
}

fn last_upstream(case: &Case<'_>, instance: InstanceId) -> Option<InstanceId> {
    let Progress::Waiting { .. } = case.progress(instance) else { return None };
    let upstream = case.plan.upstream(instance).iter().copied();
    let unfinished = upstream.filter(|&it| !matches!(case.progress(it), Progress::Ended { .. }));
    let tick = case.plan.tick(case.plan.run_of(instance));
    unfinished.max_by_key(|&it| end(case, it)).filter(|&last| end(case, last) >= tick)
}

fn end(case: &Case<'_>, instance: InstanceId) -> Moment {
    let ahead = case.foresight.of(instance);
    let forecast = ahead.row.and_then(|row| row.end).filter(|_| !ahead.is_guessed);
    forecast.map_or(ahead.earliest_end, |[_, median, _]| median)
}

/// Of an instance's pools and its queue, the one at which most work is forecast to wait, if any is.
fn fullest<'a>(case: &Case<'a>, instance: InstanceId) -> Option<&'a Limit> {
    let plan = case.plan;
    let is_own = |limit: &Limit| match limit {
        Limit::Pool(name) => plan.pools_of(instance).iter().any(|it| plan.pool(it.0).name == *name),
        Limit::Queue(name) => {
            plan.queue_of(instance).is_some_and(|it| plan.queue(it).name == *name)
        }
    };
    let own = case.situation.outlook?.load.series.iter().filter(|it| is_own(&it.limit));
    let waiting = own.map(|it| (it.waiting.iter().sum::<f32>(), &it.limit));
    Some(waiting.filter(|it| it.0 > 0.0).max_by(|one, other| one.0.total_cmp(&other.0))?.1)
}
