//! Builds the simulation input for a project: runs from the calendar, progress from the history.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::{Millis, Moment, Tick};
use landfall_scheduler::dispatch::{Dispatcher, Progress};
use landfall_scheduler::events::add_expected_runs;
use landfall_scheduler::instance_graph::{
    InstanceGraph, PlannedRun, UpstreamLookup, UpstreamQuery,
};
use landfall_scheduler::plan::{MAX_INSTANCES, TooManyInstances};
use landfall_scheduler::priority::Ranks;
use landfall_scheduler::workflow::{Prioritize, Workflow};

use super::blocked::was_blocked;
use super::event_causes::is_awaited;
use super::matching::{ProjectMatch, RecordedRun};
use super::open_runs::{OpenRuns, open_runs};
use super::progress;
use super::scope::{ReplayInput, Scope, UNRECORDED};
use crate::history::History;
use crate::input::SimulationInput;
use crate::model::Models;

/// Runs that tick within this window are simulated, since they compete for slots.
const CONTENTION_WINDOW: Millis = Millis::hours(24);

struct InputBuilder<'a, 'b> {
    history: &'a History,
    project: &'b ProjectMatch<'a>,
    at: Moment,
    scope: Scope,
    /// By workflow.
    open: Vec<OpenRuns>,
}

pub fn build_input<'a>(
    history: &'a History,
    project: &ProjectMatch<'a>,
    models: &mut Models,
    at: Moment,
    scope: Scope,
) -> Result<ReplayInput<'a>, TooManyInstances> {
    let builder =
        InputBuilder { history, project, at, scope, open: open_runs(history, project, at) };
    let horizon = match scope {
        Scope::Tick => Millis(1),
        Scope::Horizon(horizon) | Scope::HorizonAndSyntheticRuns(horizon) => horizon.max(Millis(1)),
    };
    let mut runs = builder.runs(at + horizon.max(CONTENTION_WINDOW))?;
    add_expected_runs(&mut runs, &project.subscribers, |run, task, subscriber| {
        is_awaited(history, project, (run, task), subscriber, at)
    });
    let live = runs.len();
    let find = |workflow: &Arc<Workflow>, query| builder.find(workflow, query);
    let graph = InstanceGraph::expand(project.definitions, None, runs, find)?;
    let plan = graph.plan();
    let (mut recorded, mut progress) = (Vec::new(), Vec::new());
    for run in plan.runs() {
        let planned = graph.run(run);
        let number = builder.number(&planned.workflow);
        let indices = match u32::try_from(planned.key) {
            Ok(index) => {
                let (_, items) = project.known_items(history, number, index, at);
                let tasks = project.instances_by_position(history, number, index).into_iter();
                tasks
                    .chain(items.into_iter().map(Some))
                    .take(planned.workflow.tasks.len())
                    .collect()
            }
            Err(_) => vec![None; planned.workflow.tasks.len()],
        };
        let stale = run.index() >= live && planned.tick.at <= at;
        progress.extend(builder.progress(planned, &indices, stale, models));
        recorded.extend(indices);
    }
    progress::skip_unneeded(plan, &mut progress, at);
    let policy = project.definitions.prioritize;
    let ranks = Ranks::without_forecast(plan, policy);
    let dispatcher =
        Dispatcher::restore(Arc::clone(plan), ranks, |instance| progress[instance.index()]);
    let mut input = SimulationInput::from_graph(&graph, dispatcher, at, models);
    input.uses_forecast_priorities = policy == Prioritize::Forecast;
    for (run, subject) in plan.runs().zip(&mut input.runs) {
        let row = usize::try_from(subject.key).ok().and_then(|index| history.runs.get(index));
        subject.label = row.map_or_else(String::new, |row| row.label.clone());
        subject.reported = match scope {
            Scope::Tick => row.is_some_and(|row| row.scheduled_at == at),
            _ => run.index() < live && plan.tick(run) < at + horizon,
        };
    }
    for (subject, index) in input.instances_mut().iter_mut().zip(&recorded) {
        if let Some(index) = index {
            subject.features = Cow::Borrowed(&history.instances[*index as usize].features);
        }
    }
    input.estimate_expected_deadlines(models);
    Ok(ReplayInput { input, recorded })
}

impl InputBuilder<'_, '_> {
    /// The open runs, and those that tick before `until`.
    fn runs(&self, until: Moment) -> Result<Vec<PlannedRun>, TooManyInstances> {
        let (mut runs, mut instances) = (Vec::new(), 0);
        for (number, (matched, open)) in self.project.workflows.iter().zip(&self.open).enumerate() {
            let workflow = matched.definition;
            let now = matched.runs.partition_point(|run| run.tick.at < self.at);
            let ticking = matched.runs[now..].iter().take_while(|run| self.is_requested(run));
            let recorded = open.recorded.iter().chain(ticking).map(|run| self.planned(number, run));
            let upcoming = workflow.timetable.ticks(self.at + Millis(1), until);
            let ticks = open.unstarted.iter().copied().chain(upcoming);
            let ticks = ticks.filter(|tick| self.known_run(number, tick).is_none());
            let mut seen = HashSet::new();
            for run in recorded.chain(ticks.map(|tick| self.unstarted(number, tick))) {
                instances += workflow.tasks.len().max(1);
                if instances > MAX_INSTANCES {
                    return Err(TooManyInstances);
                }
                if seen.insert((run.tick.at, run.key)) {
                    runs.push(run);
                }
            }
        }
        Ok(runs)
    }

    fn find(&self, workflow: &Arc<Workflow>, query: UpstreamQuery) -> UpstreamLookup {
        let number = self.number(workflow);
        let runs: Vec<&RecordedRun> = match query {
            UpstreamQuery::Tick(tick) => match self.known_run(number, &tick) {
                Some(run) => vec![run],
                None if tick.at > self.at || self.open[number].unstarted.contains(&tick) => {
                    return UpstreamLookup::Runs(vec![self.unstarted(number, tick)]);
                }
                None if was_blocked(self.history, self.project, number, tick, self.at) => {
                    return UpstreamLookup::Runs(vec![self.unstarted(number, tick)]);
                }
                None => return UpstreamLookup::Succeeded,
            },
            UpstreamQuery::Manual { first, last } => {
                let dated = self.project.workflows[number].runs_dated(first, last);
                match dated.iter().rfind(|run| self.is_known(run)) {
                    Some(run) => vec![run],
                    None => return UpstreamLookup::Missing,
                }
            }
        };
        let is_relevant = |run: &&RecordedRun| {
            self.is_requested(run)
                || self.open[number].recorded.iter().any(|open| open.index == run.index)
                || self.has_failure(run.index)
        };
        UpstreamLookup::Runs(
            runs.into_iter().filter(is_relevant).map(|run| self.planned(number, run)).collect(),
        )
    }

    /// Returns each task's progress. A `stale` run is over, and only passes on its failure.
    fn progress(
        &self,
        run: &PlannedRun,
        indices: &[Option<u32>],
        stale: bool,
        models: &mut Models,
    ) -> Vec<Progress> {
        let latest = self.open[self.number(&run.workflow)].latest_started;
        let superseded = latest.is_some_and(|latest| latest > run.tick.at);
        let ended = |ending| Progress::Ended { ending, at: run.tick.at };
        let progress = run.workflow.tasks.iter().zip(indices).map(|(task, index)| {
            let instance = index.map(|index| &self.history.instances[index as usize]);
            let mut is_new = || {
                let key = models.task(&run.workflow.name, &task.name);
                models.mean_of_last_ten(key).is_none()
            };
            match instance
                .map_or(Progress::FRESH, |past| progress::as_of(past, self.at, task.retry))
            {
                Progress::Waiting { failures: 0, .. } if stale => ended(InstanceState::Blocked),
                Progress::Waiting { .. } if stale => ended(InstanceState::Failed),
                // The task was added to the workflow after this run.
                Progress::Waiting { failures: 0, .. }
                    if superseded && task.fan_out.is_none() && is_new() =>
                {
                    ended(InstanceState::Success)
                }
                progress => progress,
            }
        });
        progress.collect()
    }

    /// Returns the recorded run for a tick, if it had started by the replay time.
    fn known_run(&self, workflow: usize, tick: &Tick) -> Option<&RecordedRun> {
        self.project.workflows[workflow].runs_for(tick).iter().rfind(|run| self.is_known(run))
    }

    fn planned(&self, workflow: usize, run: &RecordedRun) -> PlannedRun {
        let (items, _) = self.project.known_items(self.history, workflow, run.index, self.at);
        let workflow = self.project.workflows[workflow].definition.with_items(&items);
        let (key, manual) = (run.index.into(), !workflow.timetable.is_scheduled());
        PlannedRun {
            key,
            manual,
            cause_tick: run.cause_tick,
            ..PlannedRun::scheduled(&workflow, run.tick)
        }
    }

    /// Plans a scheduled run. Any future history rows supply only its label and features.
    fn unstarted(&self, workflow: usize, tick: Tick) -> PlannedRun {
        let matched = &self.project.workflows[workflow];
        let rows = matched.runs_for(&tick).iter().min_by_key(|run| run.tick.at != tick.at);
        let key = rows.map_or(UNRECORDED, |run| run.index.into());
        PlannedRun { key, ..PlannedRun::scheduled(matched.definition, tick) }
    }

    fn is_known(&self, run: &RecordedRun) -> bool {
        let rows = &self.history.runs[run.index as usize];
        self.is_requested(run)
            || (run.tick.at <= self.at
                && progress::last_activity(self.history, rows, self.at).is_some())
    }

    fn is_requested(&self, run: &RecordedRun) -> bool {
        self.scope == Scope::Tick && run.tick.at == self.at
    }

    fn has_failure(&self, run: u32) -> bool {
        progress::instances(self.history, &self.history.runs[run as usize]).iter().any(|instance| {
            let last = progress::started_attempts(instance, self.at).last();
            let end = last.and_then(|attempt| progress::end_by(attempt, self.at));
            end.is_some_and(|end| {
                matches!(end.status, AttemptStatus::Failed | AttemptStatus::Cancelled)
            })
        })
    }

    fn number(&self, workflow: &Workflow) -> usize {
        self.project.number(&workflow.name).expect("runs are planned from the project's workflows")
    }
}
