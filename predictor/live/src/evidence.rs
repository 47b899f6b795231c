//! Builds a simulation input from a snapshot, features, task versions, progress and preflight
//! findings.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use landfall_engine::features::{self, Features};
use landfall_engine::{AttemptEvent, Snapshot};
use landfall_predictor::history::FeatureValue;
use landfall_predictor::input::{FindingId, KnownFailureCause, SimulationInput};
use landfall_predictor::model::Models;
use landfall_predictor::risk::Cause;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_store::{AttemptKey, Origin, Outputs, RunKey, Store, StoreError};

use crate::container_starts::ContainerStarts;
use crate::far_ticks::FarTicks;
use crate::progress::{RunningProgress, STORED_REPORTS};
use crate::started_runs::add_started_runs;
use crate::{Finding, Readings};

#[derive(Clone, Default)]
pub struct Evidence {
    /// `None` until the first round of checks.
    pub findings: Option<Arc<Vec<Finding>>>,
    pub readings: Arc<Readings>,
    /// The running attempts with the features that they started with, by run and task.
    running: HashMap<RunKey, HashMap<String, (AttemptKey, Features)>>,
    progress: RunningProgress,
    container_starts: ContainerStarts,
    far_ticks: Arc<FarTicks>,
    /// By run and task, for the runs that have been read from the store.
    outputs: HashMap<RunKey, HashMap<String, Outputs>>,
}

impl Evidence {
    /// Loads what a snapshot's instances need, and drops the rest.
    pub async fn refresh(&mut self, store: &Store, snapshot: &Snapshot) -> Result<(), StoreError> {
        self.running.clear();
        for attempt in store.running_attempts().await? {
            let tasks = self.running.entry(attempt.run).or_default();
            tasks.insert(attempt.task, (attempt.id, attempt.features));
        }
        let instances = snapshot.graph.plan().instances();
        let remote = Vec::from_iter(instances.filter_map(|own| self.remote_attempt(snapshot, own)));
        self.container_starts.refresh(store, remote).await?;
        self.progress.refresh(store, snapshot.at).await?;
        let (plan, mut known) = (snapshot.graph.plan(), std::mem::take(&mut self.outputs));
        let is_waiting = |&instance: &InstanceId| {
            matches!(snapshot.dispatcher.progress(instance), Progress::Waiting { .. })
        };
        let ready =
            plan.instances().filter(is_waiting).filter(|&instance| has_inputs(snapshot, instance));
        let upstream = ready.flat_map(|instance| plan.upstream(instance));
        let runs: Vec<RunKey> =
            upstream.filter_map(|&parent| snapshot.key_of(plan.run_of(parent))).collect();
        for run in runs {
            if let std::collections::hash_map::Entry::Vacant(entry) = self.outputs.entry(run) {
                entry.insert(match known.remove(&run) {
                    Some(outputs) => outputs,
                    None => store.outputs_of(run).await?.into_iter().collect(),
                });
            }
        }
        Ok(())
    }

    /// Clears the cached outputs, on a node that may have missed attempt events.
    pub fn forget_outputs(&mut self) {
        self.outputs.clear();
    }

    pub fn on_attempt_ended(&mut self, AttemptEvent { attempt, .. }: &AttemptEvent) {
        if let Some(outputs) = self.outputs.get_mut(&attempt.run) {
            outputs.insert(attempt.task.clone(), attempt.outputs.clone());
        }
    }

    /// Builds the input, keeping the dispatcher's current ranks and boosts.
    pub fn simulation_input(
        &self,
        snapshot: &Snapshot,
        models: &mut Models,
    ) -> SimulationInput<'static> {
        let (graph, dispatcher) = (&snapshot.graph, snapshot.dispatcher.clone());
        let mut input = SimulationInput::from_graph(graph, dispatcher, snapshot.at, models);
        for (run, recorded) in input.runs.iter_mut().zip(snapshot.runs.iter()) {
            run.key = recorded.map_or(u64::MAX, |stored| stored.key.0 as u64);
            run.label = recorded.map(|stored| stored.key.to_string()).unwrap_or_default();
            run.reported = recorded.is_none_or(|stored| stored.origin != Origin::Test);
        }
        for instance in graph.plan().instances() {
            let (workflow, task) =
                (&graph.run_of(instance).workflow.name, &graph.task(instance).name);
            let details = snapshot.project.task(workflow, task);
            let Some(details) = details.filter(|_| input.is_unfinished(instance)) else { continue };
            let own = &mut input.instances_mut()[instance.index()];
            let mut known = self.features(snapshot, instance, task);
            // Definition features are constant across runs, so they only help before the first.
            if models.last_success(own.task).is_none() {
                known.extend(features::of_definition(details));
            }
            known.entry(features::VERSION.to_owned()).or_insert_with(|| features::version(details));
            let (known, release) = interned(&known, models);
            (own.features, own.release) = (Cow::Owned(known), release);
            own.memory_limit = details.memory_limit;
            if let Progress::Running { since, .. } = snapshot.dispatcher.progress(instance)
                && let Some(run) = snapshot.key_of(graph.plan().run_of(instance))
            {
                own.progress = self.progress.latest(run, task, since);
                if let Some(attempt) = self.remote_attempt(snapshot, instance) {
                    let began = self.container_starts.of(attempt).unwrap_or(snapshot.at);
                    let began = began.min(snapshot.at);
                    if let Some(report) = &mut own.progress {
                        report.elapsed = (since + report.elapsed).max(began) - began;
                    }
                    input.dispatcher.began(instance, began);
                }
            }
        }
        input.unplanned = self.far_ticks.unplanned(snapshot);
        add_started_runs(graph, snapshot.at, &mut input.unplanned);
        input.resume_runs(|run| snapshot.resumption(run));
        input.failure_causes = self.failure_causes(snapshot, &input, models);
        input.estimate_expected_deadlines(models);
        input
    }

    /// Returns an instance's running attempt, if its work is remote.
    fn remote_attempt(&self, snapshot: &Snapshot, instance: InstanceId) -> Option<AttemptKey> {
        let Progress::Running { .. } = snapshot.dispatcher.progress(instance) else { return None };
        let (graph, task) = (&snapshot.graph, &snapshot.graph.task(instance).name);
        let details = snapshot.project.task(&graph.run_of(instance).workflow.name, task)?;
        let run = snapshot.key_of(graph.plan().run_of(instance))?;
        let (attempt, _) = self.running.get(&run)?.get(task)?;
        details.action.is_remote().then_some(*attempt)
    }

    fn features(&self, snapshot: &Snapshot, instance: InstanceId, task: &str) -> Features {
        let plan = snapshot.graph.plan();
        let run_of = |instance| snapshot.key_of(plan.run_of(instance));
        let started = run_of(instance).and_then(|run| self.running.get(&run)?.get(task));
        let mut known = started.map(|(_, known)| known.clone()).unwrap_or_else(|| {
            let upstream = plan.upstream(instance).iter();
            let upstream =
                upstream.filter(|&&parent| snapshot.graph.task(parent).item_of().is_none());
            let upstream =
                upstream.take(if has_inputs(snapshot, instance) { usize::MAX } else { 0 });
            features::of_upstream(upstream.filter_map(|&parent| {
                self.outputs.get(&run_of(parent)?)?.get(&snapshot.graph.task(parent).name)
            }))
        });
        let read = run_of(instance).and_then(|run| self.readings.get(&run)?.get(task));
        known.extend(read.cloned().unwrap_or_default());
        known
    }

    fn failure_causes(
        &self,
        snapshot: &Snapshot,
        input: &SimulationInput<'_>,
        models: &mut Models,
    ) -> Vec<KnownFailureCause> {
        let Some(findings) = self.findings.as_ref().filter(|findings| !findings.is_empty()) else {
            return Vec::new();
        };
        let (plan, mut open) = (input.plan(), HashMap::<_, Vec<InstanceId>>::new());
        for instance in plan.instances() {
            let is_real = input.runs[plan.run_of(instance).index()].reported;
            if is_real && !matches!(input.dispatcher.progress(instance), Progress::Ended { .. }) {
                open.entry(input.instances[instance.index()].task).or_default().push(instance);
            }
        }
        let causes = findings.iter().map(|finding| {
            // An attempt that is older than the finding may be past the step that would fail.
            let was_running = |&instance: &InstanceId| {
                let progress = snapshot.dispatcher.progress(instance);
                matches!(progress, Progress::Running { since, .. } if since <= finding.since)
            };
            // An upstream task that was running at that time may be rebuilding the table.
            let may_be_transient = |instance: InstanceId| {
                finding.cause == Cause::SchemaChanged
                    && plan.upstream(instance).iter().any(was_running)
            };
            let mut instances = Vec::new();
            for (workflow, task) in &finding.tasks {
                let task = models.task(workflow, task);
                // A task that has succeeded since the finding is not affected by it.
                if models.last_success(task).is_none_or(|began| began < finding.since) {
                    let own = open.get(&task).into_iter().flatten();
                    instances
                        .extend(own.filter(|own| !was_running(own) && !may_be_transient(**own)));
                }
            }
            let Finding { root, cause, evidence, probability, tasks, .. } = finding.clone();
            let key = format!("{root} {cause:?} {:?}", tasks.first());
            let finding = Some(FindingId { root, key });
            KnownFailureCause { cause, finding, evidence, probability, instances }
        });
        causes.filter(|cause| !cause.instances.is_empty()).collect()
    }
}

/// Returns the interned features, and separately the hash of the task's version.
pub fn interned(known: &Features, models: &mut Models) -> (Vec<(u32, FeatureValue)>, Option<u64>) {
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    let others = known.iter().filter(|(name, _)| {
        ![features::VERSION, features::START_DELAY, STORED_REPORTS].contains(&name.as_str())
    });
    let others = others.map(|(name, text)| (name, FeatureValue::from_text(text)));
    (models.features(others), known.get(features::VERSION).map(|text| hasher.hash_one(text)))
}

/// Returns whether all upstream instances have ended.
fn has_inputs(snapshot: &Snapshot, instance: InstanceId) -> bool {
    let has_ended = |&parent: &InstanceId| {
        matches!(snapshot.dispatcher.progress(parent), Progress::Ended { .. })
    };
    snapshot.graph.plan().upstream(instance).iter().all(has_ended)
}
