//! What a forecast starts from: a dispatcher at one moment, and what its instances are.

use std::borrow::Cow;

use jiff::Timestamp;
use landfall_scheduler::dispatch::{Dispatcher, Ending, Progress};
use landfall_scheduler::instance_graph::InstanceGraph;
use landfall_scheduler::plan::{InstanceId, Plan};
use landfall_scheduler::time::Moment;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{Features, Models, Subject, TaskKey};
use crate::risk::Cause;

#[derive(Clone, Debug)]
pub struct Scene<'a> {
    pub as_of: Moment,
    pub dispatcher: Dispatcher,
    /// Whether the dispatcher is to be simulated with the forecast's priorities, not its own.
    pub takes_priorities: bool,
    /// One for each of the plan's runs.
    pub runs: Vec<SceneRun>,
    /// One for each of the plan's instances.
    pub instances: Vec<SceneInstance<'a>>,
    /// Known causes of failure, which override the statistics.
    pub hazards: Vec<Hazard>,
}

/// Something that, if it holds, fails every attempt of some instances that has yet to start.
///
/// It holds in a sample or it does not, for all of them at once, so retries are no help. An instance
/// under several hazards is simulated with the likeliest.
#[derive(Clone, Debug, PartialEq)]
pub struct Hazard {
    pub cause: Cause,
    /// One sentence, for people.
    pub evidence: String,
    pub probability: f64,
    pub instances: Vec<InstanceId>,
}

/// An instance by name, which unlike its id means the same in every scene.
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
}

#[derive(Clone, Debug)]
pub struct SceneRun {
    pub workflow: String,
    /// What the `run` column shows.
    pub label: String,
    /// The [`run`](crate::model::Observation::run) of its attempts.
    pub key: u64,
    /// False for a run that is only there because others wait for it or compete with it.
    pub reported: bool,
}

#[derive(Clone, Debug)]
pub struct SceneInstance<'a> {
    pub name: String,
    pub owner: Option<String>,
    pub task: TaskKey,
    /// Those that are known so far, from [`Models::features`].
    pub features: Cow<'a, Features>,
    /// As in [`Observation::release`](crate::model::Observation::release).
    pub release: Option<u64>,
    /// In bytes.
    pub memory_limit: Option<u64>,
    pub(crate) supposed: Supposed,
}

/// What a what-if takes to be so.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Supposed {
    pub duration_factor: f32,
    /// Whatever has been failing it is gone.
    pub mended: bool,
    /// It and its upstream go before all else.
    pub promoted: bool,
}

impl SceneInstance<'_> {
    pub(crate) fn new(name: &str, task: TaskKey) -> Self {
        Self {
            name: name.to_owned(),
            owner: None,
            task,
            features: Cow::Borrowed(&[]),
            release: None,
            memory_limit: None,
            supposed: Supposed { duration_factor: 1.0, mended: false, promoted: false },
        }
    }
}

impl<'a> Scene<'a> {
    pub(crate) fn new(
        as_of: Moment,
        dispatcher: Dispatcher,
        runs: Vec<SceneRun>,
        instances: Vec<SceneInstance<'a>>,
    ) -> Self {
        Self { as_of, dispatcher, takes_priorities: false, runs, instances, hazards: Vec::new() }
    }

    /// The scene of a project's graph, with every run reported, unlabelled and known by its key.
    pub fn of_graph(
        graph: &InstanceGraph,
        dispatcher: Dispatcher,
        as_of: Moment,
        models: &mut Models,
    ) -> Self {
        let runs = graph.plan().runs().map(|run| SceneRun {
            workflow: graph.run(run).workflow.name.clone(),
            label: String::new(),
            key: graph.run(run).key,
            reported: true,
        });
        let instances = graph.plan().instances().map(|instance| {
            let (workflow, task) = (&graph.run_of(instance).workflow, graph.task(instance));
            let key = models.task(&workflow.name, &task.name);
            SceneInstance { owner: task.owner.clone(), ..SceneInstance::new(&task.name, key) }
        });
        Self::new(as_of, dispatcher, runs.collect(), instances.collect())
    }

    pub fn named(&self, instance: InstanceId) -> Named {
        let (run, subject) = (self.plan().run_of(instance), &self.instances[instance.index()]);
        Named {
            workflow: self.runs[run.index()].workflow.clone(),
            scheduled_at: self.plan().tick(run).timestamp(),
            run: self.runs[run.index()].label.clone(),
            task: subject.name.clone(),
            owner: subject.owner.clone(),
        }
    }

    /// The instances of `workflow/task`, or of all tasks of `workflow`, earliest tick first.
    pub fn find(&self, name: &str) -> Vec<InstanceId> {
        let (plan, mut found) = (self.plan(), Vec::new());
        for (run, subject) in plan.runs().zip(&self.runs) {
            let Some(rest) = name.strip_prefix(&subject.workflow) else { continue };
            found.extend(plan.instances_of(run).filter(|it| {
                rest.is_empty() || rest.strip_prefix('/') == Some(&self.instances[it.index()].name)
            }));
        }
        found.sort_by_key(|&instance| plan.tick(plan.run_of(instance)));
        found
    }

    /// The instance of `workflow/task` at a tick, or else the earliest, that has yet to succeed.
    pub fn open_instance(&self, name: &str, tick: Option<Moment>) -> Option<InstanceId> {
        let mut found = self.find(name).into_iter().filter(|&instance| {
            let run = self.plan().run_of(instance);
            (self.is_unfinished(instance) || self.has_failed(instance))
                && self.runs[run.index()].workflow != name
                && tick.is_none_or(|tick| tick == self.plan().tick(run))
        });
        found.clone().find(|&instance| self.is_reported(instance)).or_else(|| found.next())
    }

    /// The instances of reported runs that have an SLA and have not succeeded or been skipped.
    pub fn open_slas(&self) -> impl Iterator<Item = InstanceId> {
        self.plan().instances().filter(|&instance| self.has_open_sla(instance))
    }

    pub(crate) fn has_open_sla(&self, instance: InstanceId) -> bool {
        self.plan().promise(instance).is_some()
            && self.is_reported(instance)
            && (self.is_unfinished(instance) || self.has_failed(instance))
    }

    pub(crate) fn is_reported(&self, instance: InstanceId) -> bool {
        self.runs[self.plan().run_of(instance).index()].reported
    }

    /// For good, or it was cancelled.
    pub(crate) fn has_failed(&self, instance: InstanceId) -> bool {
        let progress = self.dispatcher.progress(instance);
        matches!(progress, Progress::Ended { ending: Ending::Failed | Ending::Cancelled, .. })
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

    /// A blocked instance is unfinished too: it runs once its upstream is mended.
    pub fn is_unfinished(&self, instance: InstanceId) -> bool {
        match self.dispatcher.progress(instance) {
            Progress::Ended { ending, .. } => ending == Ending::Blocked,
            Progress::Waiting { .. } | Progress::Running { .. } => true,
        }
    }
}
