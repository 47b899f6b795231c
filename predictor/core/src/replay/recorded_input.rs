//! Builds the simulation input from a history alone, without a project.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use landfall_model::state::InstanceState;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::{Dispatcher, Progress};
use landfall_scheduler::plan::{
    InstanceId, InstanceSpec, Plan, PlanBuilder, RunSettings, SlaDeadline, TooManyInstances,
};
use landfall_scheduler::priority::Ranks;

use super::progress;
use super::scope::{ReplayInput, Scope, UNRECORDED};
use crate::history::{History, PastInstance};
use crate::input::{InputInstance, InputRun, SimulationInput};
use crate::model::{Models, TaskKey};

/// A retry that is overdue by this long is assumed not to happen.
const MAX_RETRY_OVERDUE: Millis = Millis::hours(1);
/// Synthetic runs all start at once, so they keep only edges between runs this close together.
const MAX_SYNTHETIC_GAP: Millis = Millis::hours(12);

#[derive(Clone, Copy)]
struct SelectedRun {
    run: u32,
    reported: bool,
    /// A copy of the recorded run that starts now.
    synthetic: bool,
}

struct InputBuilder<'a, 'b> {
    history: &'a History,
    keys: &'b [TaskKey],
    models: &'b Models,
    at: Moment,
}

pub fn build_input<'a>(
    history: &'a History,
    keys: &[TaskKey],
    models: &Models,
    at: Moment,
    scope: Scope,
) -> Result<ReplayInput<'a>, TooManyInstances> {
    let builder = InputBuilder { history, keys, models, at };
    let selected_runs = builder.selected_runs(scope);
    let mut plan = builder.plan(&selected_runs, MAX_SYNTHETIC_GAP)?;
    if plan.instances().any(|instance| !plan.obstacles(instance).is_empty()) {
        // Edges to an earlier run have formed a cycle among the synthetic runs.
        plan = builder.plan(&selected_runs, Millis::ZERO)?;
    }
    let members = || {
        let indices =
            |selected: &SelectedRun| history.runs[selected.run as usize].instances.clone();
        selected_runs
            .iter()
            .flat_map(move |selected| indices(selected).map(move |index| (selected, index)))
    };
    let recorded: Vec<Option<u32>> =
        members().map(|(selected, index)| (!selected.synthetic).then_some(index)).collect();
    let ranks = Ranks::declared(&plan);
    let dispatcher = Dispatcher::restore(Arc::new(plan), ranks, |instance| {
        let index = recorded[instance.index()];
        index.map_or(Progress::FRESH, |index| builder.progress(&history.instances[index as usize]))
    });
    let runs = selected_runs.iter().map(|selected| {
        let run = &history.runs[selected.run as usize];
        InputRun {
            workflow: history.workflows[run.workflow as usize].clone(),
            label: if selected.synthetic { String::new() } else { run.label.clone() },
            key: if selected.synthetic { UNRECORDED } else { selected.run.into() },
            reported: selected.reported,
        }
    });
    let instances = members().map(|(selected, index)| {
        let instance = &history.instances[index as usize];
        let name = &history.tasks[instance.task as usize].name;
        InputInstance {
            owner: history.declared_task(instance.task).and_then(|task| task.owner.clone()),
            features: Cow::Borrowed(if selected.synthetic { &[] } else { &instance.features }),
            ..InputInstance::new(name, keys[instance.task as usize])
        }
    });
    let input = SimulationInput::new(at, dispatcher, runs.collect(), instances.collect());
    Ok(ReplayInput { input, recorded })
}

impl InputBuilder<'_, '_> {
    fn selected_runs(&self, scope: Scope) -> Vec<SelectedRun> {
        let (history, at) = (self.history, self.at);
        let until = |at: Moment| history.runs.partition_point(|run| run.scheduled_at < at) as u32;
        let candidates = match scope {
            Scope::Tick => until(at)..until(at + Millis(1)),
            Scope::Horizon(horizon) | Scope::HorizonAndSyntheticRuns(horizon) => {
                0..until(at + horizon.max(Millis(1)))
            }
        };
        let mut unvisited: Vec<u32> = candidates.filter(|&run| self.is_open(run)).collect();
        let mut reported: BTreeMap<u32, bool> = unvisited.iter().map(|&run| (run, true)).collect();
        while let Some(run) = unvisited.pop() {
            let instances = progress::instances(history, &history.runs[run as usize]);
            let waiting = instances.iter().filter(|instance| !self.has_ended(instance));
            for &upstream in waiting.flat_map(|instance| &instance.upstream) {
                let run = history.instances[upstream as usize].run;
                reported.entry(run).or_insert_with(|| {
                    unvisited.push(run);
                    false
                });
            }
        }
        let recorded = reported.into_iter();
        let mut selected_runs: Vec<SelectedRun> = recorded
            .map(|(run, reported)| SelectedRun { run, reported, synthetic: false })
            .collect();
        if matches!(scope, Scope::HorizonAndSyntheticRuns(_)) {
            let synthetic = |run| SelectedRun { run, reported: true, synthetic: true };
            selected_runs.extend(self.latest_runs().into_iter().map(synthetic));
        }
        selected_runs
    }

    /// Each workflow's latest run or, if it has had none yet, its first.
    fn latest_runs(&self) -> BTreeSet<u32> {
        let mut latest = HashMap::new();
        for (run, index) in self.history.runs.iter().zip(0..) {
            if run.scheduled_at <= self.at || !latest.contains_key(&run.workflow) {
                latest.insert(run.workflow, index);
            }
        }
        // A synthetic run would be indistinguishable from an unlabelled run with the same tick.
        for run in &self.history.runs {
            if run.scheduled_at == self.at && run.label.is_empty() {
                latest.remove(&run.workflow);
            }
        }
        latest.into_values().collect()
    }

    fn plan(&self, runs: &[SelectedRun], max_gap: Millis) -> Result<Plan, TooManyInstances> {
        let (history, mut builder) = (self.history, PlanBuilder::default());
        let (mut by_index, mut synthetic_ids) = (HashMap::<u32, InstanceId>::new(), HashMap::new());
        let mut members = Vec::new();
        for selected in runs {
            let run = &history.runs[selected.run as usize];
            let tick = if selected.synthetic { self.at } else { run.scheduled_at };
            let instances = progress::instances(history, run);
            let mut pools = HashMap::new();
            for pool in instances.iter().filter_map(|instance| instance.pool) {
                let name = &history.pools[pool as usize];
                if let Some(&slots) = history.declared.slots.get(name) {
                    pools.entry(pool).or_insert_with(|| builder.pool(name, slots));
                }
            }
            let specs = instances.iter().map(|instance| InstanceSpec {
                pools: Vec::from_iter(instance.pool.and_then(|pool| Some((*pools.get(&pool)?, 1)))),
                retry: self.models.inferred_retry(self.keys[instance.task as usize]),
                sla_deadline: (instance.deadline).map(|due| SlaDeadline {
                    deadline: tick + (due - run.scheduled_at),
                    importance: (history.declared_task(instance.task))
                        .and_then(|task| task.importance)
                        .unwrap_or(1),
                }),
                ..InstanceSpec::default()
            });
            let name = &history.workflows[run.workflow as usize];
            let id = builder.run(name, tick, RunSettings::default(), specs)?;
            for (position, (instance, index)) in
                instances.iter().zip(run.instances.clone()).enumerate()
            {
                let id = builder.instance_at(id, position);
                members.push((id, instance, selected.synthetic));
                match selected.synthetic {
                    true => synthetic_ids.insert(instance.task, id),
                    false => by_index.insert(index, id),
                };
            }
        }
        for (id, instance, synthetic) in members {
            let own = &history.runs[instance.run as usize];
            let counterpart = |index: &u32| {
                if !synthetic {
                    return by_index.get(index);
                }
                let upstream = &history.instances[*index as usize];
                let upstream_run = &history.runs[upstream.run as usize];
                let near = upstream_run.workflow != own.workflow
                    && own.scheduled_at - upstream_run.scheduled_at <= max_gap;
                synthetic_ids.get(&upstream.task).filter(|_| upstream.run == instance.run || near)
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
        let Progress::Ended { ending: InstanceState::Failed, .. } = settled else { return settled };
        let retry = self.models.inferred_retry(self.keys[instance.task as usize]);
        match progress::as_of(instance, self.at, retry) {
            Progress::Waiting { not_before: Some(due), .. }
                if due + MAX_RETRY_OVERDUE < self.at =>
            {
                settled
            }
            retrying => retrying,
        }
    }
}
