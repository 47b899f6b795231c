//! The parts of a sample that concern runs which other runs start.

use std::collections::HashSet;

use landfall_model::time::Moment;
use landfall_scheduler::dispatch::{Dispatcher, Progress};
use landfall_scheduler::plan::{ExpectedStart, InstanceId, Plan};

/// When an expected run ticks. `None` while one of its causes has not ended.
pub fn expected_tick(dispatcher: &Dispatcher, start: &ExpectedStart) -> Option<Moment> {
    let last_end = start.causes.iter().try_fold(Moment(i64::MIN), |last, &cause| {
        let Progress::Ended { at, .. } = dispatcher.progress(cause) else { return None };
        Some(last.max(at))
    });
    Some(last_end? + start.quiet)
}

/// The end of the quiet period that an instance must wait for, if that is after `now`.
#[cold]
pub fn quiet_until(dispatcher: &Dispatcher, instance: InstanceId, now: Moment) -> Option<Moment> {
    let plan = dispatcher.plan();
    expected_tick(dispatcher, plan.expected_start(plan.run_of(instance))?)
        .filter(|&tick| tick > now)
}

/// Adds the instances of the runs that never start if the `skipped` ones write nothing.
pub fn add_unstarted(plan: &Plan, skipped: &mut Vec<InstanceId>) {
    let (mut all, mut unstarted) =
        (HashSet::<_>::from_iter(skipped.iter().copied()), HashSet::new());
    let mut next = 0;
    while let Some(&instance) = skipped.get(next) {
        next += 1;
        for run in plan.downstream(instance).iter().map(|&child| plan.run_of(child)) {
            let Some(start) = plan.expected_start(run) else { continue };
            let is_absent = |cause: &InstanceId| {
                unstarted.contains(&plan.run_of(*cause))
                    || (start.needs_write && all.contains(cause))
            };
            if !unstarted.contains(&run) && start.causes.iter().all(is_absent) {
                unstarted.insert(run);
                skipped.extend(plan.instances_of(run).filter(|&member| all.insert(member)));
            }
        }
    }
}
