//! Chooses the upcoming ticks of a plan, and when the plan expires.

use std::collections::{BTreeMap, HashSet};

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::instance_graph::PlannedRun;

use super::SchedulerState;
use crate::{Mode, UpcomingTicks};

/// A plan extends this far past the horizon, and is rebuilt after this long.
const PLAN_TTL: Millis = Millis::hours(1);
/// How soon to recheck a workflow that is at its open run limit.
const PLAN_TTL_WHEN_BEHIND: Millis = Millis::seconds(15);

pub(super) struct PlanHorizon {
    pub upcoming: Vec<PlannedRun>,
    /// For each truncated workflow, the first tick that did not fit.
    pub left_out: BTreeMap<String, Moment>,
    /// Workflows that are paused or at their open run limit, so their ticks may not run.
    pub held: HashSet<String>,
    /// The plan covers every tick before this time.
    pub expires: Moment,
}

impl PlanHorizon {
    pub fn of(scheduler: &SchedulerState, now: Moment) -> Self {
        let settings = scheduler.engine.settings();
        let lifetime = settings.horizon.clamp(PLAN_TTL_WHEN_BEHIND, PLAN_TTL);
        let (mut ticking, mut held, mut expires) = (Vec::new(), HashSet::new(), now + lifetime);
        let current = scheduler.current.iter().filter(|_| settings.mode == Mode::Service);
        let versions = current.flat_map(|current| current.versions.values());
        let (mut paused, horizon) = (Vec::new(), now + settings.horizon + lifetime);
        let allowances = scheduler.open_run_allowances();
        for workflow in versions.map(|version| &version.workflow) {
            let name = &workflow.name;
            if scheduler.is_paused(name) {
                held.insert(name.clone());
                paused.extend(scheduler.paused_ticks(name, now, [now + lifetime, horizon]));
                if let Some(until) = scheduler.workflows[name].paused_until {
                    expires = expires.min(until);
                    ticking
                        .push((workflow, scheduler.outstanding(workflow, until.max(now), horizon)));
                }
            } else if allowances[name] == 0 || scheduler.is_behind(workflow, now) {
                held.insert(name.clone());
                expires = expires.min(now + PLAN_TTL_WHEN_BEHIND);
            } else {
                let ticks = scheduler.outstanding(workflow, now, horizon);
                ticking.push((workflow, ticks));
            }
        }
        let UpcomingTicks { runs, left_out, half_used_at } = UpcomingTicks::fit(ticking);
        Self {
            upcoming: runs.into_iter().chain(paused).collect(),
            left_out,
            held,
            expires: expires.min(half_used_at.unwrap_or(expires)),
        }
    }
}
