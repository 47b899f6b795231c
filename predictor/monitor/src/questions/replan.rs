//! Tonight as it would be under other definitions. Runs that have begun keep their own, as they do
//! when a release is published.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use landfall_engine::{ComingTicks, Engine, EngineError, Refusal, Snapshot};
use landfall_predictor::former_names::FormerNames;
use landfall_predictor::model::Models;
use landfall_predictor::scene::Scene;
use landfall_project::Project;
use landfall_scheduler::dispatch::{Dispatcher, Progress};
use landfall_scheduler::instance_graph::{Found, InstanceGraph, PlannedRun, Wanted};
use landfall_scheduler::plan::{Obstacle, RunId};
use landfall_scheduler::priority::Ranks;
use landfall_scheduler::time::Millis;
use landfall_scheduler::workflow::{Prioritize, Workflow};

use super::{Draft, Supposition, invalid};
use crate::evidence::Evidence;

pub struct Replanning {
    /// Before and after. `None` is the current one.
    projects: [Option<Arc<Project>>; 2],
    paused: HashSet<String>,
    horizon: Millis,
}

impl Replanning {
    /// `None` if no other definitions are supposed.
    pub async fn read(
        engine: &Engine,
        supposition: &Supposition,
    ) -> Result<Option<Self>, EngineError> {
        let mut projects = [None, None];
        for (project, draft) in projects
            .iter_mut()
            .zip([supposition.before.map(Draft::Release), supposition.after.clone()])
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
        let paused = states.filter(|it| it.paused_by.is_some()).map(|it| it.name).collect();
        let horizon = engine.settings().horizon;
        Ok(Some(Self { projects, paused, horizon }))
    }

    /// Both are planned anew, so that they differ in nothing but their definitions.
    pub fn scenes(
        &self,
        snapshot: &Snapshot,
        models: &mut Models,
        evidence: &Evidence,
    ) -> Result<[Scene<'static>; 2], Refusal> {
        let [before, after] = self.projects.each_ref().map(|project| {
            let project = project.as_ref().unwrap_or(&snapshot.project);
            let replanned = self.replanned(snapshot, project)?;
            let mut scene = evidence.scene(&replanned, models);
            scene.takes_priorities = project.definitions.prioritize == Prioritize::Forecast;
            lend_histories(&mut scene, [&snapshot.project, project], models);
            Ok(scene)
        });
        Ok([before?, after?])
    }

    fn replanned(&self, snapshot: &Snapshot, project: &Arc<Project>) -> Result<Snapshot, Refusal> {
        let (old, now) = (&snapshot.graph, snapshot.at);
        let mut begun = HashMap::<&str, Vec<RunId>>::new();
        for run in old.plan().runs().filter(|&run| snapshot.key_of(run).is_some()) {
            begun.entry(&old.run(run).workflow.name).or_default().push(run);
        }
        let missing: HashSet<_> = (old.plan().instances().flat_map(|it| old.plan().obstacles(it)))
            .filter_map(|it| match it {
                Obstacle::MissingRun { workflow, ds, .. } => Some((workflow.as_str(), *ds)),
                Obstacle::Cycle => None,
            })
            .collect();
        let recorded = |workflow: &Workflow, wanted: Wanted| -> Vec<PlannedRun> {
            let runs =
                begun.get(workflow.name.as_str()).into_iter().flatten().map(|&run| old.run(run));
            let meets = |run: &&PlannedRun| match wanted {
                Wanted::Tick(tick) if workflow.timetable.at_most_daily() => {
                    run.tick.ds == tick.ds && (!run.by_hand || tick.at <= now)
                }
                Wanted::Tick(tick) => run.tick.at == tick.at,
                Wanted::ByHand { first, last } => (first..=last).contains(&run.tick.ds),
            };
            runs.filter(meets).cloned().collect()
        };
        let coming =
            project.definitions.workflows.values().filter(|it| !self.paused.contains(&it.name));
        let coming = ComingTicks::fit(coming.map(|workflow| {
            let ticks = workflow.expected_ticks(now + Millis(1), now + self.horizon);
            (workflow, ticks.filter(|&tick| recorded(workflow, Wanted::Tick(tick)).is_empty()))
        }));
        let kept = old.plan().runs().filter(|&run| snapshot.key_of(run).is_some());
        let runs = kept.map(|run| old.run(run).clone()).chain(coming.runs).collect();
        let find = |workflow: &Arc<Workflow>, wanted| {
            let (runs, is_paused) =
                (recorded(workflow, wanted), self.paused.contains(&workflow.name));
            match wanted {
                _ if !runs.is_empty() => Found::Runs(runs),
                Wanted::Tick(tick) if tick.at > now => {
                    let mut run = PlannedRun::scheduled(workflow, tick);
                    run.settings.paused = is_paused;
                    Found::Runs(vec![run])
                }
                // The plan has let go of a past run, or never needed it.
                Wanted::Tick(tick) if !missing.contains(&(workflow.name.as_str(), tick.ds)) => {
                    Found::Succeeded
                }
                _ => Found::Missing,
            }
        };
        let graph = InstanceGraph::expand(&project.definitions, Some(&snapshot.slots), runs, find)
            .map_err(invalid)?;
        let earlier: Vec<Option<RunId>> = (graph.plan().runs().map(|run| graph.run(run)))
            .map(|run| {
                let mut same = begun.get(run.workflow.name.as_str())?.iter().copied();
                same.find(|&it| (old.run(it).tick.at, old.run(it).key) == (run.tick.at, run.key))
            })
            .collect();
        let plan = graph.plan();
        let ranks = Ranks::unforecast(plan, project.definitions.prioritize);
        let dispatcher = Dispatcher::restore(Arc::clone(plan), ranks, |it| {
            let was = earlier[plan.run_of(it).index()]
                .map(|run| old.plan().instance_at(run, plan.position(it)));
            was.map_or(Progress::FRESH, |was| snapshot.dispatcher.progress(was))
        });
        let runs = Arc::new(earlier.iter().map(|run| snapshot.runs[(*run)?.index()]).collect());
        let (graph, project, boosted) = (Arc::new(graph), Arc::clone(project), Vec::new());
        Ok(Snapshot { graph, dispatcher, project, runs, boosted, ..snapshot.clone() })
    }
}

/// Gives a task that the draft renames the history that it has under today's name.
fn lend_histories(
    scene: &mut Scene<'_>,
    [current, draft]: [&Arc<Project>; 2],
    models: &mut Models,
) {
    let (names, mut lenders) = (FormerNames::of(&draft.definitions), HashMap::new());
    for workflow in current.definitions.workflows.values() {
        for task in &workflow.tasks {
            let (was, is) =
                ((&*workflow.name, &*task.name), names.task(&workflow.name, &task.name));
            if was != is {
                lenders.insert(models.task(is.0, is.1), models.task(was.0, was.1));
            }
        }
    }
    for instance in &mut scene.instances {
        instance.task = lenders.get(&instance.task).copied().unwrap_or(instance.task);
    }
}
