//! Adds the runs that events will start to the plan.

use landfall_model::state::{InstanceState, RunState};
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::calendar::deadline;
use landfall_scheduler::events::{add_expected_runs, pending_run};
use landfall_scheduler::instance_graph::PlannedRun;
use landfall_scheduler::workflow::{Due, Workflow};
use landfall_store::{RunFilter, RunKey};

use super::event_runs::gather_of;
use super::scheduler_state::{KEEP_AFTER_DEADLINE, LiveRun, SchedulerState};
use crate::error::Result;

/// How far back, and at how many failed runs, a restart looks for those that hold up a deadline.
const FAILED_CAUSE_LOOKBACK: Millis = Millis::days(2);
const MAX_FAILED_CAUSES: u32 = 1000;

impl SchedulerState {
    /// Appends the runs of the bursts that are being gathered, and those that `runs` will start.
    pub(super) fn with_expected_runs(&self, mut runs: Vec<PlannedRun>) -> Vec<PlannedRun> {
        let definition = |name: &str| Some(&self.current.as_ref()?.versions.get(name)?.workflow);
        let first = runs.len();
        for (name, due, last) in self.event_queues.gathering(|name| gather_of(definition(name)?)) {
            runs.extend(definition(name).map(|workflow| pending_run(workflow, last, due)));
        }
        add_expected_runs(&mut runs, &self.subscribers, |run, task, subscriber| {
            self.is_awaited(run, task, subscriber)
        });
        for run in &mut runs[first..] {
            run.settings.paused = self.is_paused(&run.workflow.name);
        }
        runs
    }

    /// Whether a run has failed before it started one whose deadline is ahead or has just passed.
    pub(super) fn holds_up_expected_sla(&self, live: &LiveRun, now: Moment) -> bool {
        if self.subscribers.is_empty() || live.run.state != RunState::Failed {
            return false;
        }
        let mut runs = vec![PlannedRun {
            key: live.run.id.0 as u64,
            cause_tick: live.run.cause_tick,
            ..PlannedRun::scheduled(&live.source.version.workflow, live.run.period())
        }];
        add_expected_runs(&mut runs, &self.subscribers, |run, task, subscriber| {
            self.is_awaited(run, task, subscriber)
        });
        runs[1..].iter().any(|PlannedRun { workflow, tick, .. }| {
            let dues = workflow.tasks.iter().filter_map(|task| Some(task.sla?.due));
            dues.filter(|due| matches!(due, Due::By { .. })).any(|due| {
                deadline(due, tick, workflow.timetable.zone()) + KEEP_AFTER_DEADLINE > now
            })
        })
    }

    /// Loads the failed runs for which [`Self::holds_up_expected_sla`] may hold.
    pub(super) async fn load_failed_causes(&mut self, now: Moment) -> Result<()> {
        if self.subscribers.is_empty() {
            return Ok(());
        }
        let (state, first_tick) = (Some(RunState::Failed), Some(now - FAILED_CAUSE_LOOKBACK));
        let filter = RunFilter { state, first_tick, ..RunFilter::default() };
        for run in self.store().runs(&filter, None, MAX_FAILED_CAUSES).await? {
            let latest = self.latest(&run.workflow);
            if latest.is_ok_and(|latest| self.subscribers.watch(&latest.version.workflow)) {
                self.load_run(run, true).await?;
            }
        }
        Ok(())
    }

    /// A failure is awaited too, since someone may mend it.
    fn is_awaited(&self, run: &PlannedRun, task: Option<usize>, subscriber: &Workflow) -> bool {
        use InstanceState::{Blocked, Failed, Running, Waiting};
        let Some(live) = self.runs.get(&RunKey(run.key as i64)) else { return true };
        let has_started = |state| subscriber.on.as_ref().is_some_and(|on| on.ends.contains(&state));
        match (task, live.run.state) {
            (Some(task), _) => {
                matches!(live.instances[task].state, Waiting | Running | Failed | Blocked)
            }
            (None, RunState::Failed) => !has_started(RunState::Failed),
            (None, _) => live.run.is_open(),
        }
    }
}
