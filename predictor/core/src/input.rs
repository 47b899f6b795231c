//! The input of a simulation: a dispatcher at one moment, and data about its instances.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use landfall_model::state::InstanceState;
use landfall_model::table::Table;
use landfall_model::time::Moment;
use landfall_scheduler::dispatch::{Dispatcher, Progress};
use landfall_scheduler::instance_graph::InstanceGraph;
use landfall_scheduler::plan::{InstanceId, Plan, RunId};
use landfall_scheduler::table_graph::{self, TableName};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::cause::Cause;
use crate::known_branches::known_skips;
use crate::model::{Features, Models, ProgressReport, Subject, TaskKey};

#[derive(Clone, Debug)]
pub struct SimulationInput<'a> {
    pub as_of: Moment,
    pub dispatcher: Dispatcher,
    /// Whether to simulate with the forecast's priorities instead of the dispatcher's.
    pub uses_forecast_priorities: bool,
    /// One for each of the plan's runs.
    pub runs: Vec<InputRun>,
    /// One for each of the plan's instances. Shared with the copies that only change slots or times.
    pub instances: Arc<Vec<InputInstance<'a>>>,
    /// Known causes of failure, which override the statistics.
    pub failure_causes: Vec<KnownFailureCause>,
    pub unplanned: Vec<UnplannedTicks>,
}

/// Ticks that the plan leaves out, and which count only as load.
#[derive(Clone, Debug)]
pub struct UnplannedTicks {
    /// A run of the same workflow that is in the plan.
    pub like: RunId,
    /// In ascending order.
    pub ticks: Vec<Moment>,
}

/// A condition that, if true, fails every running and future attempt of some instances.
///
/// It is drawn once per sample for all of them, so retries do not help. An instance with several
/// causes is simulated with the most likely.
#[derive(Clone, Debug, PartialEq)]
pub struct KnownFailureCause {
    pub cause: Cause,
    /// Set if a preflight check found it.
    pub finding: Option<FindingId>,
    /// A one-sentence explanation for users.
    pub evidence: String,
    pub probability: f64,
    pub instances: Vec<InstanceId>,
}

/// Identifies a preflight finding, whatever its wording.
#[derive(Clone, Debug, PartialEq)]
pub struct FindingId {
    /// The finding's subject, such as `connection:shop`.
    pub root: String,
    /// Distinguishes findings with the same root, so that each has its own random draw.
    pub key: String,
}

/// Identifies a task instance by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[schema(as = ForecastTask)]
pub struct Named {
    pub workflow: String,
    #[schema(value_type = String, format = DateTime)]
    pub scheduled_at: Timestamp,
    /// The run's label, if it has one.
    pub run: String,
    pub task: String,
    pub owner: Option<String>,
    /// The tables that it writes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct InputRun {
    pub workflow: String,
    /// What the `run` column shows.
    pub label: String,
    /// The [`run`](crate::model::Observation::run) of its attempts.
    pub key: u64,
    /// False for a run included only as an upstream or as a competitor for slots.
    pub reported: bool,
}

#[derive(Clone, Debug)]
pub struct InputInstance<'a> {
    pub name: String,
    pub owner: Option<String>,
    pub writes: Vec<Table>,
    pub task: TaskKey,
    /// The features known so far, from [`Models::features`].
    pub features: Cow<'a, Features>,
    /// As in [`Observation::release`](crate::model::Observation::release).
    pub release: Option<u64>,
    /// In bytes.
    pub memory_limit: Option<u64>,
    /// The latest report of its running attempt.
    pub progress: Option<ProgressReport>,
    /// Whether a condition skips it, if that is certain.
    pub(crate) is_skipped: Option<bool>,
    pub(crate) overrides: WhatIfOverrides,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct WhatIfOverrides {
    pub duration_factor: f32,
    /// Ignore the task's known causes of failure.
    pub fixed: bool,
    /// Give the task and its upstream top priority.
    pub promoted: bool,
    pub is_never_repaired: bool,
}

impl InputInstance<'_> {
    pub(crate) fn new(name: &str, task: TaskKey) -> Self {
        Self {
            name: name.to_owned(),
            owner: None,
            writes: Vec::new(),
            task,
            features: Cow::Borrowed(&[]),
            release: None,
            memory_limit: None,
            progress: None,
            is_skipped: None,
            overrides: WhatIfOverrides {
                duration_factor: 1.0,
                fixed: false,
                promoted: false,
                is_never_repaired: false,
            },
        }
    }
}

impl<'a> SimulationInput<'a> {
    pub(crate) fn new(
        as_of: Moment,
        dispatcher: Dispatcher,
        runs: Vec<InputRun>,
        instances: Vec<InputInstance<'a>>,
    ) -> Self {
        Self {
            as_of,
            dispatcher,
            uses_forecast_priorities: false,
            runs,
            instances: Arc::new(instances),
            failure_causes: Vec::new(),
            unplanned: Vec::new(),
        }
    }

    /// Builds the input for a graph, with every run reported, unlabelled and identified by its key.
    pub fn from_graph(
        graph: &InstanceGraph,
        dispatcher: Dispatcher,
        as_of: Moment,
        models: &mut Models,
    ) -> Self {
        let runs = graph.plan().runs().map(|run| InputRun {
            workflow: graph.run(run).workflow.name.clone(),
            label: String::new(),
            key: graph.run(run).key,
            reported: true,
        });
        let skips = known_skips(graph, &dispatcher);
        let instances = graph.plan().instances().zip(skips).map(|(instance, is_skipped)| {
            let (workflow, task) = (&graph.run_of(instance).workflow, graph.task(instance));
            let key = models.task(&workflow.name, &task.name);
            let (owner, writes) = (task.owner.clone(), task.lineage.writes.clone());
            InputInstance { owner, writes, is_skipped, ..InputInstance::new(&task.name, key) }
        });
        Self::new(as_of, dispatcher, runs.collect(), instances.collect())
    }

    pub fn instances_mut(&mut self) -> &mut [InputInstance<'a>] {
        Arc::make_mut(&mut self.instances).as_mut_slice()
    }

    /// Ends the pause of each run for which `resumption` gives a time.
    pub fn resume_runs(&mut self, resumption: impl Fn(RunId) -> Option<Moment>) {
        let times: Vec<_> = self.plan().runs().map(resumption).collect();
        if times.iter().all(Option::is_none) {
            return;
        }
        let mut plan = self.plan().clone();
        plan.runs().filter(|run| times[run.index()].is_some()).for_each(|run| plan.resume(run));
        let progress = |instance| match self.dispatcher.progress(instance) {
            Progress::Waiting { failures, not_before } => {
                let resumes_at = times[self.plan().run_of(instance).index()];
                Progress::Waiting { failures, not_before: not_before.max(resumes_at) }
            }
            other => other,
        };
        self.dispatcher =
            Dispatcher::restore(Arc::new(plan), self.dispatcher.ranks().clone(), progress);
    }

    pub fn named(&self, instance: InstanceId) -> Named {
        let (run, subject) = (self.plan().run_of(instance), &self.instances[instance.index()]);
        Named {
            workflow: self.runs[run.index()].workflow.clone(),
            scheduled_at: self.plan().tick(run).timestamp(),
            run: self.runs[run.index()].label.clone(),
            task: subject.name.clone(),
            owner: subject.owner.clone(),
            tables: table_graph::names(&subject.writes),
        }
    }

    /// The instances of `workflow/task`, of all tasks of `workflow`, or else of the writers of a
    /// table, earliest tick first.
    pub fn find(&self, name: &str) -> Vec<InstanceId> {
        self.find_among(name, true)
    }

    fn find_among(&self, name: &str, takes_workflow: bool) -> Vec<InstanceId> {
        let (plan, mut found) = (self.plan(), Vec::new());
        for (run, subject) in plan.runs().zip(&self.runs) {
            let Some(rest) = name.strip_prefix(&subject.workflow) else { continue };
            found.extend(plan.instances_of(run).filter(|instance| {
                (takes_workflow && rest.is_empty())
                    || rest.strip_prefix('/') == Some(&self.instances[instance.index()].name)
            }));
        }
        if found.is_empty() {
            let table = TableName::new(name);
            found.extend(plan.instances().filter(|instance| {
                self.instances[instance.index()].writes.iter().any(|own| table.matches(own))
            }));
        }
        found.sort_by_key(|&instance| plan.tick(plan.run_of(instance)));
        found
    }

    /// Returns the open instances of `workflow/task`, or of a table's writers, at `tick` if given.
    /// The earliest comes first. Unreported runs count only if there are no others.
    pub fn open_instances(&self, name: &str, tick: Option<Moment>) -> Vec<InstanceId> {
        let mut found = self.find_among(name, false);
        found.retain(|&instance| {
            self.is_open(instance) && tick.is_none_or(|tick| tick == self.tick(instance))
        });
        if found.iter().any(|&instance| self.is_reported(instance)) {
            found.retain(|&instance| self.is_reported(instance));
        }
        found
    }

    pub fn tick(&self, instance: InstanceId) -> Moment {
        self.plan().tick(self.plan().run_of(instance))
    }

    /// The instances of reported runs that have an SLA and have not succeeded or been skipped.
    pub fn open_slas(&self) -> impl Iterator<Item = InstanceId> {
        self.plan().instances().filter(|&instance| self.has_open_sla(instance))
    }

    pub(crate) fn has_open_sla(&self, instance: InstanceId) -> bool {
        self.plan().sla_deadline(instance).is_some()
            && self.is_reported(instance)
            && self.is_open(instance)
    }

    pub(crate) fn task(&self, instance: InstanceId) -> TaskKey {
        self.instances[instance.index()].task
    }

    pub(crate) fn is_reported(&self, instance: InstanceId) -> bool {
        self.runs[self.plan().run_of(instance).index()].reported
    }

    /// Returns whether the instance failed permanently or was cancelled.
    pub(crate) fn has_failed(&self, instance: InstanceId) -> bool {
        let progress = self.dispatcher.progress(instance);
        matches!(
            progress,
            Progress::Ended { ending: InstanceState::Failed | InstanceState::Cancelled, .. }
        )
    }

    /// When an instance's attempt began or, for a sensor between two polls, when it became ready.
    pub(crate) fn running_since(&self, instance: InstanceId) -> Option<Moment> {
        let plan = self.plan();
        let upstream_ends =
            plan.upstream(instance).iter().map(|&parent| match self.dispatcher.progress(parent) {
                Progress::Ended { at, .. } => at,
                _ => self.as_of,
            });
        match self.dispatcher.progress(instance) {
            Progress::Running { since, .. } => Some(since),
            Progress::Waiting { failures: 0, not_before: Some(_) } => {
                let ready = upstream_ends.fold(plan.tick(plan.run_of(instance)), Moment::max);
                (ready < self.as_of).then_some(ready)
            }
            _ => None,
        }
    }

    pub(crate) fn subject(&self, instance: InstanceId) -> Subject<'_> {
        let (own, plan) = (&self.instances[instance.index()], self.plan());
        let tick = plan.tick(plan.run_of(instance));
        let (task, release, from) = (own.task, own.release, tick.max(self.as_of));
        Subject { task, features: &own.features, release, tick, from }
    }

    pub fn plan(&self) -> &Plan {
        self.dispatcher.plan()
    }

    /// Returns whether an instance may still succeed, if need be after a rerun.
    pub fn is_open(&self, instance: InstanceId) -> bool {
        self.is_unfinished(instance) || self.has_failed(instance)
    }

    /// A blocked instance counts as unfinished, because it runs once its upstream is fixed.
    pub fn is_unfinished(&self, instance: InstanceId) -> bool {
        match self.dispatcher.progress(instance) {
            Progress::Ended { ending, .. } => ending == InstanceState::Blocked,
            Progress::Waiting { .. } | Progress::Running { .. } => true,
        }
    }
}
