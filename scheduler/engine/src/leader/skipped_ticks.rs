//! Ticks that `catch_up` skips. They are recorded as `passed_over` runs. Under `latest`, they still
//! run if another run needs them.

use std::collections::{BTreeMap, HashSet};
use std::iter;

use landfall_model::state::{InstanceState, RunState};
use landfall_model::time::{Millis, Moment, Tick};
use landfall_project::Project;
use landfall_scheduler::workflow::{CatchUp, Rerun, Task, Workflow};
use landfall_spec::Action;
use landfall_store::{Change, InstanceProgress, Origin, Run, RunKey};

use super::{LiveRun, RunDefinition, SchedulerState, fresh_instances};

/// A cycle records or reopens about this many instances, to finish within the lease.
const MAX_INSTANCES: usize = 200_000;
/// The bounds of [`tick_limit`].
const TICK_LIMITS: (usize, usize) = (31, 10_000);
const EPSILON: Millis = Millis(1);

/// By workflow: the skipped ticks that other runs need, each with its run if it has one.
pub(super) type NeededTicks = BTreeMap<String, BTreeMap<Tick, Option<RunKey>>>;

/// Returns the policy to apply. If each run needs the previous one, every tick must run.
pub(crate) fn effective_catch_up(project: &Project, workflow: &Workflow) -> CatchUp {
    match workflow.needs_previous_run() && runs_needed_ticks(project, workflow) {
        true => CatchUp::All,
        false => workflow.catch_up,
    }
}

/// Returns whether skipped ticks run on demand. Not for dated snapshots, which would store today's
/// rows under the old date.
pub(super) fn runs_needed_ticks(project: &Project, workflow: &Workflow) -> bool {
    let is_dated_snapshot = |task: &Task| {
        let action = project.task(&workflow.name, &task.name).map(|details| &details.action);
        task.rerun != Rerun::Allow
            && action.is_some_and(|action| {
                matches!(action, Action::Sync(_)) && action.is_unsafe_to_rerun()
            })
    };
    workflow.catch_up == CatchUp::Latest
        && workflow.observed.is_none()
        && !workflow.tasks.iter().any(is_dated_snapshot)
}

/// Returns how many ticks a workflow may record or reopen per cycle, sharing with `workflows`.
pub(super) fn tick_limit(workflow: &Workflow, workflows: usize) -> usize {
    (MAX_INSTANCES / (workflows * workflow.tasks.len()).max(1)).clamp(TICK_LIMITS.0, TICK_LIMITS.1)
}

/// Returns the time up to which `catch_up` skips ticks, given those missed until `missed_through`.
pub(crate) fn skip_through(
    project: &Project,
    workflow: &Workflow,
    missed_through: Moment,
) -> Option<Moment> {
    let last = workflow.timetable.last_at_or_before(missed_through)?;
    match effective_catch_up(project, workflow) {
        CatchUp::All => None,
        CatchUp::Latest => Some(last.at - EPSILON),
        CatchUp::None => Some(last.at),
    }
}

impl SchedulerState {
    /// Applies `catch_up` to the ticks that a workflow missed while it was paused.
    pub fn skip_paused_ticks(&mut self, workflow: &str, ended_at: Moment, now: Moment) {
        let (Some(current), Ok(source)) = (&self.current, self.latest(workflow)) else { return };
        if let Some(through) = skip_through(&current.project, &source.version.workflow, ended_at) {
            self.skip_ticks(&source, through, 1, now);
        }
    }

    /// Moves the cursor to `through`, and records the skipped ticks. Ticks from before the
    /// workflow's first publication were never due, and are not recorded.
    pub(super) fn skip_ticks(
        &mut self,
        source: &RunDefinition,
        through: Moment,
        workflows: usize,
        now: Moment,
    ) {
        let workflow = &source.version.workflow;
        let state = self.workflows.get(&workflow.name).filter(|state| state.cursor < through);
        let Some((cursor, published)) = state.map(|state| (state.cursor, state.first_published))
        else {
            return;
        };
        if workflow.observed.is_none() {
            let timetable = &workflow.timetable;
            let earlier = |tick: &Tick| timetable.last_at_or_before(tick.at - EPSILON);
            let mut ticks: Vec<Tick> =
                iter::successors(timetable.last_at_or_before(through), earlier)
                    .take_while(|tick| tick.at > cursor.max(published))
                    .filter(|tick| self.is_outstanding(workflow, tick))
                    .take(tick_limit(workflow, workflows))
                    .collect();
            ticks.reverse();
            self.record_skipped_ticks(source, ticks, now);
            self.earlier_cursors.entry(workflow.name.clone()).or_insert(cursor);
        }
        self.advance_cursor(&workflow.name, through);
    }

    pub fn record_skipped_ticks(&mut self, source: &RunDefinition, ticks: Vec<Tick>, now: Moment) {
        let (mut runs, mut all_instances) = (Vec::new(), Vec::new());
        for tick in ticks {
            let run = Run {
                release: source.release,
                state: RunState::PassedOver,
                ended_at: Some(now),
                ..self.new_run(&source.version.workflow.name, tick, Origin::Schedule, now)
            };
            let progress = InstanceProgress::ended(InstanceState::PassedOver, now);
            let instances = fresh_instances(&run, &source.version).into_iter();
            let instances: Vec<_> = instances.map(|instance| instance.with(progress)).collect();
            runs.push(run.clone());
            all_instances.extend(instances.iter().cloned());
            self.runs.insert(run.id, LiveRun::new(run, instances, source.clone()));
        }
        if !runs.is_empty() {
            self.batch.changes.push(Change::AddRuns(runs, all_instances));
        }
    }

    /// Returns whether this tick was skipped since the last plan, and has no backfill run.
    pub(super) fn was_just_skipped(&self, workflow: &str, tick: &Tick) -> bool {
        self.earlier_cursors.get(workflow).is_some_and(|&cursor| cursor < tick.at)
            && !self.backfilled_ahead.contains(&(workflow.to_owned(), tick.at))
    }

    /// Opens an ordinary run for each tick.
    pub(super) fn run_needed_ticks(&mut self, needed: NeededTicks, now: Moment) {
        for (workflow, ticks) in needed {
            let source = self.latest(&workflow).expect("only current workflows' ticks are needed");
            for (tick, run) in ticks {
                match run {
                    Some(run) => {
                        let tasks = self.runs[&run].task_names().collect::<HashSet<_>>();
                        self.reopen(run, source.clone(), &tasks, None, now);
                    }
                    None => {
                        let run = self.new_run(&workflow, tick, Origin::Schedule, now);
                        self.add_run(run, source.clone());
                    }
                }
            }
        }
    }
}
