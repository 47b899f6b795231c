//! The scene of a project with a history: runs from the calendar, progress from the rows.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use landfall_scheduler::calendar::Tick;
use landfall_scheduler::dispatch::{Dispatcher, Ending, Progress};
use landfall_scheduler::instance_graph::{Found, InstanceGraph, PlannedRun, Wanted};
use landfall_scheduler::plan::{MAX_INSTANCES, TooManyInstances};
use landfall_scheduler::priority::Ranks;
use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::{Prioritize, Workflow};

use super::blocked::was_blocked;
use super::matching::{Matching, RecordedRun};
use super::open_runs::{Open, open_runs};
use super::{Scope, Staged, UNRECORDED, progress};
use crate::history::{History, Status};
use crate::model::Models;
use crate::scene::Scene;

/// The runs that tick this soon compete for slots with those that are reported.
const COMPETITION: Millis = Millis::hours(24);

struct Stage<'a, 'b> {
    history: &'a History,
    project: &'b Matching<'a>,
    at: Moment,
    scope: Scope,
    /// By workflow.
    open: Vec<Open>,
}

pub fn stage<'a>(
    history: &'a History,
    project: &Matching<'a>,
    models: &mut Models,
    at: Moment,
    scope: Scope,
) -> Result<Staged<'a>, TooManyInstances> {
    let stage = Stage { history, project, at, scope, open: open_runs(history, project, at) };
    let horizon = match scope {
        Scope::Tick => Millis(1),
        Scope::Horizon(horizon) | Scope::HorizonAndSpecimens(horizon) => horizon.max(Millis(1)),
    };
    let runs = stage.runs(at + horizon.max(COMPETITION))?;
    let live = runs.len();
    let find = |workflow: &Arc<Workflow>, wanted| stage.find(workflow, wanted);
    let graph = InstanceGraph::expand(project.definitions, None, runs, find)?;
    let plan = graph.plan();
    let (mut recorded, mut progress) = (Vec::new(), Vec::new());
    for run in plan.runs() {
        let planned = graph.run(run);
        let number = stage.number(&planned.workflow);
        let indices = match u32::try_from(planned.key) {
            Ok(index) => project.lay_out(history, number, index),
            Err(_) => vec![None; planned.workflow.tasks.len()],
        };
        let stale = run.index() >= live && planned.tick.at <= at;
        progress.extend(stage.progress(planned, &indices, stale, models));
        recorded.extend(indices);
    }
    progress::skip_unneeded(plan, &mut progress, at);
    let policy = project.definitions.prioritize;
    let ranks = Ranks::unforecast(plan, policy);
    let dispatcher = Dispatcher::restore(Arc::clone(plan), ranks, |it| progress[it.index()]);
    let mut scene = Scene::of_graph(&graph, dispatcher, at, models);
    scene.takes_priorities = policy == Prioritize::Forecast;
    for (run, subject) in plan.runs().zip(&mut scene.runs) {
        let row = usize::try_from(subject.key).ok().and_then(|index| history.runs.get(index));
        subject.label = row.map_or_else(String::new, |row| row.label.clone());
        subject.reported = match scope {
            Scope::Tick => row.is_some_and(|row| row.scheduled_at == at),
            _ => run.index() < live && plan.tick(run) < at + horizon,
        };
    }
    for (subject, index) in scene.instances.iter_mut().zip(&recorded) {
        if let Some(index) = index {
            subject.features = Cow::Borrowed(&history.instances[*index as usize].features);
        }
    }
    Ok(Staged { scene, recorded })
}

impl Stage<'_, '_> {
    /// The open runs, and those that tick before `until`.
    fn runs(&self, until: Moment) -> Result<Vec<PlannedRun>, TooManyInstances> {
        let (mut runs, mut instances) = (Vec::new(), 0);
        for (number, (matched, open)) in self.project.workflows.iter().zip(&self.open).enumerate() {
            let workflow = matched.definition;
            let now = matched.runs.partition_point(|run| run.tick.at < self.at);
            let ticking = matched.runs[now..].iter().take_while(|run| self.is_asked_for(run));
            let recorded = open.recorded.iter().chain(ticking).map(|run| planned(workflow, run));
            let coming = workflow.timetable.ticks(self.at + Millis(1), until);
            let ticks = open.unstarted.iter().copied().chain(coming);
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

    fn find(&self, workflow: &Arc<Workflow>, wanted: Wanted) -> Found {
        let number = self.number(workflow);
        let runs: Vec<&RecordedRun> = match wanted {
            Wanted::Tick(tick) => match self.known_run(number, &tick) {
                Some(run) => vec![run],
                None if tick.at > self.at || self.open[number].unstarted.contains(&tick) => {
                    return Found::Runs(vec![self.unstarted(number, tick)]);
                }
                None if was_blocked(self.history, self.project, number, tick, self.at) => {
                    return Found::Runs(vec![self.unstarted(number, tick)]);
                }
                None => return Found::Succeeded,
            },
            Wanted::ByHand { first, last } => {
                let dated = self.project.workflows[number].runs_dated(first, last);
                match dated.iter().rfind(|run| self.is_known(run)) {
                    Some(run) => vec![run],
                    None => return Found::Missing,
                }
            }
        };
        let matters = |run: &&RecordedRun| {
            self.is_asked_for(run)
                || self.open[number].recorded.iter().any(|open| open.index == run.index)
                || self.has_failure(run.index)
        };
        Found::Runs(runs.into_iter().filter(matters).map(|run| planned(workflow, run)).collect())
    }

    /// A stale run is over, and is only there for the failure that its downstream must see.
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
            match instance.map_or(Progress::FRESH, |it| progress::as_of(it, self.at, task.retry)) {
                Progress::Waiting { failures: 0, .. } if stale => ended(Ending::Blocked),
                Progress::Waiting { .. } if stale => ended(Ending::Failed),
                // The task was added to the workflow after this run.
                Progress::Waiting { failures: 0, .. } if superseded && is_new() => {
                    ended(Ending::Succeeded)
                }
                progress => progress,
            }
        });
        progress.collect()
    }

    /// The run that has been seen for a tick.
    fn known_run(&self, workflow: usize, tick: &Tick) -> Option<&RecordedRun> {
        self.project.workflows[workflow].runs_for(tick).iter().rfind(|run| self.is_known(run))
    }

    /// A run of the calendar. Its rows, if it will have any, give only its label and features.
    fn unstarted(&self, workflow: usize, tick: Tick) -> PlannedRun {
        let matched = &self.project.workflows[workflow];
        let rows = matched.runs_for(&tick).iter().min_by_key(|run| run.tick.at != tick.at);
        let key = rows.map_or(UNRECORDED, |run| run.index.into());
        PlannedRun { key, ..PlannedRun::scheduled(matched.definition, tick) }
    }

    fn is_known(&self, run: &RecordedRun) -> bool {
        let rows = &self.history.runs[run.index as usize];
        self.is_asked_for(run)
            || (run.tick.at <= self.at
                && progress::last_activity(self.history, rows, self.at).is_some())
    }

    fn is_asked_for(&self, run: &RecordedRun) -> bool {
        self.scope == Scope::Tick && run.tick.at == self.at
    }

    fn has_failure(&self, run: u32) -> bool {
        progress::instances(self.history, &self.history.runs[run as usize]).iter().any(|instance| {
            let last = progress::known(instance, self.at).last();
            let end = last.and_then(|attempt| progress::end_by(attempt, self.at));
            end.is_some_and(|end| matches!(end.status, Status::Failed | Status::Cancelled))
        })
    }

    fn number(&self, workflow: &Workflow) -> usize {
        self.project.number(&workflow.name).expect("runs are planned from the project's workflows")
    }
}

fn planned(workflow: &Arc<Workflow>, run: &RecordedRun) -> PlannedRun {
    let (key, by_hand) = (run.index.into(), !workflow.timetable.is_scheduled());
    PlannedRun { key, by_hand, ..PlannedRun::scheduled(workflow, run.tick) }
}
