//! What a forecast starts from: a dispatcher at one moment, and what its instances are.

use landfall_scheduler::dispatch::{Dispatcher, Ending, Progress};
use landfall_scheduler::instance_graph::InstanceGraph;
use landfall_scheduler::plan::{InstanceId, Plan};
use landfall_scheduler::time::Moment;

use crate::model::{Features, Models, TaskKey};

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
    pub features: &'a Features,
}

impl Scene<'_> {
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
            SceneInstance {
                name: task.name.clone(),
                owner: task.owner.clone(),
                task: models.task(&workflow.name, &task.name),
                features: &[],
            }
        });
        let (runs, instances) = (runs.collect(), instances.collect());
        Self { as_of, dispatcher, takes_priorities: false, runs, instances }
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
