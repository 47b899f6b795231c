//! The scene of a history that comes without a project: runs as their rows give them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use landfall_scheduler::dispatch::{Dispatcher, Ending, Progress};
use landfall_scheduler::plan::{
    InstanceId, InstanceSpec, Plan, PlanBuilder, Promise, RunSettings, TooManyInstances,
};
use landfall_scheduler::priority::Ranks;
use landfall_scheduler::time::{Millis, Moment};

use super::{Scope, Staged, UNRECORDED, progress};
use crate::history::{History, PastInstance};
use crate::model::{Models, TaskKey};
use crate::scene::{Scene, SceneInstance, SceneRun};

/// A retry that is this long overdue is not coming.
const RETRY_PATIENCE: Millis = Millis::hours(1);
/// Specimens all start at once, so they keep only the edges between runs that tick close together.
const SAME_NIGHT: Millis = Millis::hours(12);

/// A run of the scene.
#[derive(Clone, Copy)]
struct Part {
    run: u32,
    reported: bool,
    /// A new run that starts now, shaped like the recorded one.
    specimen: bool,
}

struct Stage<'a, 'b> {
    history: &'a History,
    keys: &'b [TaskKey],
    models: &'b Models,
    at: Moment,
}

pub fn stage<'a>(
    history: &'a History,
    keys: &[TaskKey],
    models: &Models,
    at: Moment,
    scope: Scope,
) -> Result<Staged<'a>, TooManyInstances> {
    let stage = Stage { history, keys, models, at };
    let parts = stage.parts(scope);
    let mut plan = stage.plan(&parts, SAME_NIGHT)?;
    if plan.instances().any(|instance| !plan.obstacles(instance).is_empty()) {
        // Edges to an earlier run have closed a cycle among the specimens.
        plan = stage.plan(&parts, Millis::ZERO)?;
    }
    let members = || {
        let indices = |part: &Part| history.runs[part.run as usize].instances.clone();
        parts.iter().flat_map(move |part| indices(part).map(move |index| (part, index)))
    };
    let recorded: Vec<Option<u32>> =
        members().map(|(part, index)| (!part.specimen).then_some(index)).collect();
    let ranks = Ranks::declared(&plan);
    let dispatcher = Dispatcher::restore(Arc::new(plan), ranks, |instance| {
        let index = recorded[instance.index()];
        index.map_or(Progress::FRESH, |index| stage.progress(&history.instances[index as usize]))
    });
    let runs = parts.iter().map(|part| {
        let run = &history.runs[part.run as usize];
        SceneRun {
            workflow: history.workflows[run.workflow as usize].clone(),
            label: if part.specimen { String::new() } else { run.label.clone() },
            key: if part.specimen { UNRECORDED } else { part.run.into() },
            reported: part.reported,
        }
    });
    let instances = members().map(|(part, index)| {
        let instance = &history.instances[index as usize];
        let name = &history.tasks[instance.task as usize].name;
        SceneInstance {
            features: Cow::Borrowed(if part.specimen { &[] } else { &instance.features }),
            ..SceneInstance::new(name, keys[instance.task as usize])
        }
    });
    let scene = Scene::new(at, dispatcher, runs.collect(), instances.collect());
    Ok(Staged { scene, recorded })
}

impl Stage<'_, '_> {
    fn parts(&self, scope: Scope) -> Vec<Part> {
        let (history, at) = (self.history, self.at);
        let until = |at: Moment| history.runs.partition_point(|run| run.scheduled_at < at) as u32;
        let candidates = match scope {
            Scope::Tick => until(at)..until(at + Millis(1)),
            Scope::Horizon(horizon) | Scope::HorizonAndSpecimens(horizon) => {
                0..until(at + horizon.max(Millis(1)))
            }
        };
        let mut unvisited: Vec<u32> = candidates.filter(|&run| self.is_open(run)).collect();
        let mut reported: BTreeMap<u32, bool> = unvisited.iter().map(|&run| (run, true)).collect();
        while let Some(run) = unvisited.pop() {
            let instances = progress::instances(history, &history.runs[run as usize]);
            let waiting = instances.iter().filter(|it| !self.has_ended(it));
            for &upstream in waiting.flat_map(|instance| &instance.upstream) {
                let run = history.instances[upstream as usize].run;
                reported.entry(run).or_insert_with(|| {
                    unvisited.push(run);
                    false
                });
            }
        }
        let recorded = reported.into_iter();
        let mut parts: Vec<Part> =
            recorded.map(|(run, reported)| Part { run, reported, specimen: false }).collect();
        if matches!(scope, Scope::HorizonAndSpecimens(_)) {
            let specimen = |run| Part { run, reported: true, specimen: true };
            parts.extend(self.latest_runs().into_iter().map(specimen));
        }
        parts
    }

    /// Each workflow's latest run or, if it has had none yet, its first.
    fn latest_runs(&self) -> BTreeSet<u32> {
        let mut latest = HashMap::new();
        for (run, index) in self.history.runs.iter().zip(0..) {
            if run.scheduled_at <= self.at || !latest.contains_key(&run.workflow) {
                latest.insert(run.workflow, index);
            }
        }
        // A specimen could not be told from an unlabelled run that starts at the same moment.
        let has_twin = |&index: &u32| {
            let run = &self.history.runs[index as usize];
            run.scheduled_at == self.at && run.label.is_empty()
        };
        latest.into_values().filter(|index| !has_twin(index)).collect()
    }

    fn plan(&self, parts: &[Part], longest_gap: Millis) -> Result<Plan, TooManyInstances> {
        let (history, mut builder) = (self.history, PlanBuilder::default());
        let (mut by_index, mut specimens) = (HashMap::<u32, InstanceId>::new(), HashMap::new());
        let mut members = Vec::new();
        for part in parts {
            let run = &history.runs[part.run as usize];
            let tick = if part.specimen { self.at } else { run.scheduled_at };
            let instances = progress::instances(history, run);
            let specs = instances.iter().map(|instance| InstanceSpec {
                retry: self.models.retry_habit(self.keys[instance.task as usize]),
                promise: (instance.deadline).map(|due| Promise {
                    deadline: tick + (due - run.scheduled_at),
                    importance: 1,
                }),
                ..InstanceSpec::default()
            });
            let name = &history.workflows[run.workflow as usize];
            let id = builder.run(name, tick, RunSettings::default(), specs)?;
            for (position, (instance, index)) in
                instances.iter().zip(run.instances.clone()).enumerate()
            {
                let id = builder.instance_at(id, position);
                members.push((id, instance, part.specimen));
                match part.specimen {
                    true => specimens.insert(instance.task, id),
                    false => by_index.insert(index, id),
                };
            }
        }
        for (id, instance, specimen) in members {
            let own = &history.runs[instance.run as usize];
            let counterpart = |index: &u32| {
                if !specimen {
                    return by_index.get(index);
                }
                let upstream = &history.instances[*index as usize];
                let theirs = &history.runs[upstream.run as usize];
                let near = theirs.workflow != own.workflow
                    && own.scheduled_at - theirs.scheduled_at <= longest_gap;
                specimens.get(&upstream.task).filter(|_| upstream.run == instance.run || near)
            };
            instance
                .upstream
                .iter()
                .filter_map(counterpart)
                .for_each(|&from| builder.edge(from, id));
        }
        Ok(builder.build())
    }

    fn is_open(&self, run: u32) -> bool {
        let instances = progress::instances(self.history, &self.history.runs[run as usize]);
        !instances.iter().all(|instance| self.has_ended(instance))
    }

    fn has_ended(&self, instance: &PastInstance) -> bool {
        matches!(self.progress(instance), Progress::Ended { .. })
    }

    fn progress(&self, instance: &PastInstance) -> Progress {
        let settled = progress::as_of(instance, self.at, Default::default());
        let Progress::Ended { ending: Ending::Failed, .. } = settled else { return settled };
        let retry = self.models.retry_habit(self.keys[instance.task as usize]);
        match progress::as_of(instance, self.at, retry) {
            Progress::Waiting { not_before: Some(due), .. } if due + RETRY_PATIENCE < self.at => {
                settled
            }
            hoped => hoped,
        }
    }
}
