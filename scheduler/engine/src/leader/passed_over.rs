//! Ticks that `catch_up` does not run. They are recorded as runs that were passed over, and under
//! `latest` are run after all when another run needs them.

use std::collections::{BTreeMap, HashSet};
use std::iter;

use landfall_executors::Action;
use landfall_project::Project;
use landfall_scheduler::calendar::Tick;
use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::{CatchUp, Rerun, Task, Workflow};
use landfall_store::{Change, InstanceState, Origin, Run, RunKey, RunState, Standing};

use super::{Ledger, LiveRun, Source, fresh_instances};

/// One turn records or revives about this many instances, so that it stays within the lease.
const MOST_INSTANCES: usize = 200_000;
/// Whatever their size, the limit on one workflow's ticks is within this range.
const TICK_LIMITS: (usize, usize) = (31, 10_000);
const INSTANT: Millis = Millis(1);

/// By workflow: the passed-over ticks that other runs need, each with its run if it has one.
pub(super) type NeededTicks = BTreeMap<String, BTreeMap<Tick, Option<RunKey>>>;

/// The policy that applies. If each run needs the one before, the latest tick needs all the others.
pub(crate) fn catch_up_of(project: &Project, workflow: &Workflow) -> CatchUp {
    match workflow.needs_previous_run() && runs_needed_ticks(project, workflow) {
        true => CatchUp::All,
        false => workflow.catch_up,
    }
}

/// A dated snapshot would file today's rows under the old date, so a person must agree to that.
pub(super) fn runs_needed_ticks(project: &Project, workflow: &Workflow) -> bool {
    let is_dated_snapshot = |task: &Task| {
        let action = project.task(&workflow.name, &task.name).map(|details| &details.action);
        task.rerun != Rerun::Allow
            && action
                .is_some_and(|action| matches!(action, Action::Sync(_)) && action.is_of_its_day())
    };
    workflow.catch_up == CatchUp::Latest
        && workflow.observed.is_none()
        && !workflow.tasks.iter().any(is_dated_snapshot)
}

/// How many of a workflow's ticks are recorded or revived at once, if this many workflows have some.
pub(super) fn tick_limit(workflow: &Workflow, workflows: usize) -> usize {
    (MOST_INSTANCES / (workflows * workflow.tasks.len()).max(1)).clamp(TICK_LIMITS.0, TICK_LIMITS.1)
}

/// The last moment whose ticks `catch_up` does not run, if those up to `missed_through` were missed.
pub(crate) fn unwanted_through(
    project: &Project,
    workflow: &Workflow,
    missed_through: Moment,
) -> Option<Moment> {
    let last = workflow.timetable.last_at_or_before(missed_through)?;
    match catch_up_of(project, workflow) {
        CatchUp::All => None,
        CatchUp::Latest => Some(last.at - INSTANT),
        CatchUp::None => Some(last.at),
    }
}

impl Ledger {
    /// Applies `catch_up` to the ticks that a workflow missed while it was paused.
    pub fn pass_over_paused_ticks(&mut self, workflow: &str, now: Moment) {
        let (Some(current), Ok(source)) = (&self.current, self.latest(workflow)) else { return };
        if let Some(through) = unwanted_through(&current.project, &source.version.workflow, now) {
            self.pass_over(&source, through, 1, now);
        }
    }

    /// Moves the cursor to `through`, and records the ticks on the way. Those from before the
    /// workflow's first publication were never promised, and get no record.
    pub(super) fn pass_over(
        &mut self,
        source: &Source,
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
            let earlier = |tick: &Tick| timetable.last_at_or_before(tick.at - INSTANT);
            let mut ticks: Vec<Tick> =
                iter::successors(timetable.last_at_or_before(through), earlier)
                    .take_while(|tick| tick.at > cursor.max(published))
                    .filter(|tick| self.is_outstanding(workflow, tick))
                    .take(tick_limit(workflow, workflows))
                    .collect();
            ticks.reverse();
            self.record_passed_over(source, ticks, now);
            self.earlier_cursors.entry(workflow.name.clone()).or_insert(cursor);
        }
        self.advance_cursor(&workflow.name, through);
    }

    pub fn record_passed_over(&mut self, source: &Source, ticks: Vec<Tick>, now: Moment) {
        let (mut runs, mut all_instances) = (Vec::new(), Vec::new());
        for tick in ticks {
            let run = Run {
                release: source.release,
                state: RunState::PassedOver,
                ended_at: Some(now),
                ..self.new_run(&source.version.workflow.name, tick, Origin::Schedule, now)
            };
            let standing = Standing::ended(InstanceState::PassedOver, now);
            let instances = fresh_instances(&run, &source.version).into_iter();
            let instances: Vec<_> = instances.map(|instance| instance.with(standing)).collect();
            runs.push(run.clone());
            all_instances.extend(instances.iter().cloned());
            self.runs.insert(run.id, LiveRun::new(run, instances, source.clone()));
        }
        if !runs.is_empty() {
            self.batch.changes.push(Change::AddRuns(runs, all_instances));
        }
    }

    /// Whether the cursor has gone past this tick since the last plan, and no backfill has it.
    pub(super) fn has_just_passed(&self, workflow: &str, tick: &Tick) -> bool {
        self.earlier_cursors.get(workflow).is_some_and(|&cursor| cursor < tick.at)
            && !self.ahead.contains(&(workflow.to_owned(), tick.at))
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
