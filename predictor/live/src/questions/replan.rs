//! Replans tonight under other definitions. Started runs keep their own, as on a real release.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use landfall_engine::{Engine, EngineError, Refusal, Snapshot, UpcomingTicks};
use landfall_model::time::Millis;
use landfall_predictor::former_names::FormerNames;
use landfall_predictor::input::SimulationInput;
use landfall_predictor::model::Models;
use landfall_project::Project;
use landfall_scheduler::dispatch::{Dispatcher, Progress};
use landfall_scheduler::events::{Subscribers, add_expected_runs};
use landfall_scheduler::instance_graph::{
    InstanceGraph, PlannedRun, UpstreamLookup, UpstreamQuery,
};
use landfall_scheduler::plan::{Obstacle, RunId};
use landfall_scheduler::priority::Ranks;
use landfall_scheduler::workflow::{Prioritize, Workflow};
use landfall_store::RunKey;

use super::question::{Draft, WhatIfRequest, invalid};
use crate::evidence::Evidence;

pub struct Replanning {
    /// Before and after. `None` is the current one.
    projects: [Option<Arc<Project>>; 2],
    paused: HashSet<String>,
    horizon: Millis,
}

impl Replanning {
    /// Returns `None` if the request names no other definitions.
    pub async fn read(
        engine: &Engine,
        request: &WhatIfRequest,
    ) -> Result<Option<Self>, EngineError> {
        let mut projects = [None, None];
        for (project, draft) in
            projects.iter_mut().zip([request.before.map(Draft::Release), request.after.clone()])
        {
            *project = match draft {
                Some(Draft::Release(key)) => Some(Arc::clone(&engine.release(key).await?.project)),
                Some(Draft::Files(files)) => Some(Arc::new(engine.parse(&files).await?)),
                None => None,
            };
        }
        if projects.iter().all(Option::is_none) {
            return Ok(None);
        }
        let states = engine.store().workflow_states().await?.into_iter();
        let paused =
            states.filter(|state| state.paused_by.is_some()).map(|state| state.name).collect();
        let horizon = engine.settings().horizon;
        Ok(Some(Self { projects, paused, horizon }))
    }

    /// Replans both inputs, so that they differ only in their definitions.
    pub fn inputs(
        &self,
        snapshot: &Snapshot,
        models: &mut Models,
        evidence: &Evidence,
    ) -> Result<[SimulationInput<'static>; 2], Refusal> {
        let [before, after] = self.projects.each_ref().map(|project| {
            let project = project.as_ref().unwrap_or(&snapshot.project);
            let replanned = self.replanned(snapshot, project)?;
            let mut input = evidence.simulation_input(&replanned, models);
            input.uses_forecast_priorities = project.definitions.prioritize == Prioritize::Forecast;
            map_renamed_tasks(&mut input, [&snapshot.project, project], models);
            Ok(input)
        });
        Ok([before?, after?])
    }

    fn replanned(&self, snapshot: &Snapshot, project: &Arc<Project>) -> Result<Snapshot, Refusal> {
        let (old, now) = (&snapshot.graph, snapshot.at);
        let mut begun = HashMap::<&str, Vec<RunId>>::new();
        for run in old.plan().runs().filter(|&run| snapshot.key_of(run).is_some()) {
            begun.entry(&old.run(run).workflow.name).or_default().push(run);
        }
        let missing: HashSet<_> =
            (old.plan().instances().flat_map(|instance| old.plan().obstacles(instance)))
                .filter_map(|obstacle| match obstacle {
                    Obstacle::MissingRun { workflow, ds, .. } => Some((workflow.as_str(), *ds)),
                    Obstacle::Cycle => None,
                })
                .collect();
        let recorded = |workflow: &Workflow, query: UpstreamQuery| -> Vec<PlannedRun> {
            let runs =
                begun.get(workflow.name.as_str()).into_iter().flatten().map(|&run| old.run(run));
            let is_match = |run: &&PlannedRun| match query {
                UpstreamQuery::Tick(tick) if workflow.timetable.at_most_daily() => {
                    run.tick.ds == tick.ds && (!run.manual || tick.at <= now)
                }
                UpstreamQuery::Tick(tick) => run.tick.at == tick.at,
                UpstreamQuery::Manual { first, last } => (first..=last).contains(&run.tick.ds),
            };
            runs.filter(is_match).cloned().collect()
        };
        let upcoming = project
            .definitions
            .workflows
            .values()
            .filter(|workflow| !self.paused.contains(&workflow.name));
        let upcoming = UpcomingTicks::fit(upcoming.map(|workflow| {
            let ticks = workflow.expected_ticks(now + Millis(1), now + self.horizon);
            (
                workflow,
                ticks.filter(|&tick| recorded(workflow, UpstreamQuery::Tick(tick)).is_empty()),
            )
        }));
        let kept = old.plan().runs().filter(|&run| snapshot.key_of(run).is_some());
        let mut runs: Vec<_> = kept.map(|run| old.run(run).clone()).chain(upcoming.runs).collect();
        let subscribers = Subscribers::of(project.definitions.workflows.values());
        add_expected_runs(&mut runs, &subscribers, |run, task, _| {
            let Some(begun) = snapshot.run_with(RunKey(run.key as i64)) else { return true };
            let mut instances = old.plan().instances_of(begun).enumerate();
            instances.any(|(position, instance)| {
                task.is_none_or(|task| task == position)
                    && !matches!(snapshot.dispatcher.progress(instance), Progress::Ended { .. })
            })
        });
        for run in runs.iter_mut().filter(|run| run.settings.expected) {
            run.settings.paused = self.paused.contains(&run.workflow.name);
        }
        let find = |workflow: &Arc<Workflow>, query| {
            let (runs, is_paused) =
                (recorded(workflow, query), self.paused.contains(&workflow.name));
            match query {
                _ if !runs.is_empty() => UpstreamLookup::Runs(runs),
                UpstreamQuery::Tick(tick) if tick.at > now => {
                    let mut run = PlannedRun::scheduled(workflow, tick);
                    run.settings.paused = is_paused;
                    UpstreamLookup::Runs(vec![run])
                }
                // The past run has left the plan, or was never needed.
                UpstreamQuery::Tick(tick)
                    if !missing.contains(&(workflow.name.as_str(), tick.ds)) =>
                {
                    UpstreamLookup::Succeeded
                }
                _ => UpstreamLookup::Missing,
            }
        };
        let graph = InstanceGraph::expand(&project.definitions, Some(&snapshot.slots), runs, find)
            .map_err(invalid)?;
        let earlier: Vec<Option<RunId>> = (graph.plan().runs().map(|run| graph.run(run)))
            .map(|run| {
                let mut same = begun.get(run.workflow.name.as_str())?.iter().copied();
                same.find(|&other| {
                    (old.run(other).tick.at, old.run(other).key) == (run.tick.at, run.key)
                })
            })
            .collect();
        let plan = graph.plan();
        let ranks = Ranks::without_forecast(plan, project.definitions.prioritize);
        let dispatcher = Dispatcher::restore(Arc::clone(plan), ranks, |instance| {
            let was = earlier[plan.run_of(instance).index()]
                .map(|run| old.plan().instance_at(run, plan.position(instance)));
            was.map_or(Progress::FRESH, |was| snapshot.dispatcher.progress(was))
        });
        let runs = Arc::new(earlier.iter().map(|run| snapshot.runs[(*run)?.index()]).collect());
        let (graph, project, boosted) = (Arc::new(graph), Arc::clone(project), Vec::new());
        let stops_short = upcoming.left_out;
        Ok(Snapshot { graph, dispatcher, project, runs, boosted, stops_short, ..snapshot.clone() })
    }
}

/// Gives a task that the draft renames the history that it has under today's name.
fn map_renamed_tasks(
    input: &mut SimulationInput<'_>,
    [current, draft]: [&Arc<Project>; 2],
    models: &mut Models,
) {
    let (names, mut former_keys) = (FormerNames::of(&draft.definitions), HashMap::new());
    for workflow in current.definitions.workflows.values() {
        for task in &workflow.tasks {
            let (was, is) =
                ((&*workflow.name, &*task.name), names.task(&workflow.name, &task.name));
            if was != is {
                former_keys.insert(models.task(is.0, is.1), models.task(was.0, was.1));
            }
        }
    }
    for instance in input.instances_mut() {
        instance.task = former_keys.get(&instance.task).copied().unwrap_or(instance.task);
    }
}
