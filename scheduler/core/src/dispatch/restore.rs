//! Derives a dispatcher's whole state from each instance's progress.
//!
//! Slots in use are never stored. They are counted from the running attempts, so none can leak.

use std::collections::BinaryHeap;

use landfall_model::state::InstanceState;

use super::Progress;
use super::instances::as_seen_by;
use super::serial::SerialTasks;
use super::slots::Slots;
use super::state::{Admission, ConditionStatus, InstanceCell, Phase, RunCounters, State};
use crate::plan::{InstanceId, Plan};
use crate::priority::Ranks;

impl State {
    pub fn restore(
        plan: &Plan,
        ranks: Ranks,
        mut progress: impl FnMut(InstanceId) -> Progress,
    ) -> Self {
        let pending = |instance| InstanceCell {
            since: plan.tick(plan.run_of(instance)),
            unmet: (plan.upstream(instance).len() + plan.obstacles(instance).len()) as u32,
            failures: 0,
            extra_items: 0,
            phase: Phase::Pending,
            worst_upstream: InstanceState::Success,
            is_rescheduled: false,
            is_bypassed: false,
            condition: ConditionStatus::Unknown,
        };
        let mut state = Self {
            cells: plan.instances().map(pending).collect(),
            runs: plan.runs().map(|run| RunCounters::new(plan.instances_of(run).len())).collect(),
            ticked: 0,
            timers: BinaryHeap::new(),
            slots: Slots::new(plan, &ranks),
            admission: Admission::new(plan),
            serial: SerialTasks::new(plan),
            ranks,
            drives_observed: false,
            evaluates_conditions: false,
            unanswered: 0,
            decisions: Vec::new(),
            unpropagated: Vec::new(),
        };
        for run in plan.runs() {
            let mut begun = false;
            for instance in plan.instances_of(run) {
                let progress = progress(instance);
                begun |= progress != Progress::FRESH;
                state.restore_instance(plan, instance, progress);
            }
            if begun {
                state.restore_admission(plan, run);
            }
        }
        state
    }

    fn restore_instance(&mut self, plan: &Plan, instance: InstanceId, progress: Progress) {
        let cell = &mut self.cells[instance.index()];
        let run = &mut self.runs[plan.run_of(instance).index()];
        match progress {
            Progress::Waiting { failures, not_before } => {
                cell.failures = failures;
                if let Some(until) = not_before {
                    run.busy += 1;
                    self.serial.join(plan, instance);
                    self.delay(instance, until);
                }
            }
            Progress::Running { failures, since } => {
                (cell.failures, cell.phase) = (failures, Phase::Running);
                run.busy += 1;
                self.slots.take(plan.lane_of(instance));
                self.serial.resume_attempt(plan, instance);
                self.began(plan, instance, since);
            }
            Progress::Ended { ending, at } => {
                (cell.phase, cell.since) = (Phase::Ended(ending), at);
                run.unfinished -= 1;
                run.worst = run.worst.max(ending);
                for &child in plan.downstream(instance) {
                    self.cells[child.index()]
                        .on_upstream_ended(as_seen_by(ending, plan, instance, child), at);
                }
            }
        }
    }
}
