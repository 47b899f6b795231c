//! Clears a failed instance in place, as a simulation does when someone repairs it.

use landfall_model::state::InstanceState;
use landfall_model::time::Moment;

use super::instances::as_seen_by;
use super::state::{Phase, State};
use crate::plan::{InstanceId, Plan};

impl State {
    pub fn clear(&mut self, plan: &Plan, instance: InstanceId, now: Moment) {
        if !self.ending(instance).is_some_and(InstanceState::is_failure) {
            return;
        }
        self.reopen(plan, instance, now);
        let (mut reopened, mut next) = (vec![instance], 0);
        while let Some(&parent) = reopened.get(next) {
            next += 1;
            for &child in plan.downstream(parent) {
                self.cells[child.index()].unmet += 1;
                if self.ending(child) == Some(InstanceState::Blocked) {
                    self.reopen(plan, child, now);
                    reopened.push(child);
                }
            }
        }
        let mut children: Vec<_> =
            reopened.iter().flat_map(|&parent| plan.downstream(parent)).copied().collect();
        children.sort_unstable();
        children.dedup();
        for child in children {
            let seen = |&parent| Some(as_seen_by(self.ending(parent)?, plan, parent, child));
            let worst = plan.upstream(child).iter().filter_map(seen).max();
            self.cells[child.index()].worst_upstream = worst.unwrap_or(InstanceState::Success);
        }
        let mut runs: Vec<_> = reopened.iter().map(|&member| plan.run_of(member)).collect();
        runs.sort_unstable();
        runs.dedup();
        for run in runs {
            let worst = plan.instances_of(run).filter_map(|member| self.ending(member)).max();
            self.runs[run.index()].worst = worst.unwrap_or(InstanceState::Success);
        }
        // An instance behind another failure is blocked again.
        for member in reopened {
            if self.runs[plan.run_of(member).index()].ticked {
                self.apply_rules(plan, member, now);
                self.propagate_settled(plan, now);
            }
        }
    }

    fn reopen(&mut self, plan: &Plan, instance: InstanceId, now: Moment) {
        let cell = &mut self.cells[instance.index()];
        (cell.phase, cell.since, cell.is_rescheduled) = (Phase::Pending, now, false);
        self.runs[plan.run_of(instance).index()].unfinished += 1;
    }

    fn ending(&self, instance: InstanceId) -> Option<InstanceState> {
        match self.cells[instance.index()].phase {
            Phase::Ended(ending) => Some(ending),
            _ => None,
        }
    }
}
