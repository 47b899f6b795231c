//! Makes a snapshot into a scene, with all that is known beside the dispatcher: features, the
//! version of each task, and what preflight checks have found.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use landfall_engine::features::{self, Features};
use landfall_engine::{AttemptNotice, Snapshot};
use landfall_predictor::history::FeatureValue;
use landfall_predictor::model::Models;
use landfall_predictor::risk::Cause;
use landfall_predictor::scene::{Hazard, Scene};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_store::{Origin, Outputs, RunKey, Store, StoreError};

use crate::preflight::Finding;
use crate::prober::Readings;

#[derive(Default)]
pub struct Evidence {
    /// `None` until the first round of checks.
    pub findings: Option<Arc<Vec<Finding>>>,
    pub readings: Arc<Readings>,
    /// The features that running attempts started with, by run and task.
    running: HashMap<RunKey, HashMap<String, Features>>,
    /// By run and task, for the runs that have been read from the store.
    outputs: HashMap<RunKey, HashMap<String, Outputs>>,
}

impl Evidence {
    /// Reads what a snapshot's instances need, and lets go of the rest.
    pub async fn gather(&mut self, store: &Store, snapshot: &Snapshot) -> Result<(), StoreError> {
        self.running.clear();
        for attempt in store.running_attempts().await? {
            self.running.entry(attempt.run).or_default().insert(attempt.task, attempt.features);
        }
        let (plan, mut known) = (snapshot.graph.plan(), std::mem::take(&mut self.outputs));
        let is_waiting =
            |&it: &InstanceId| matches!(snapshot.dispatcher.progress(it), Progress::Waiting { .. });
        let ready = plan.instances().filter(is_waiting).filter(|&it| has_inputs(snapshot, it));
        let upstream = ready.flat_map(|it| plan.upstream(it));
        let runs: Vec<RunKey> =
            upstream.filter_map(|&it| snapshot.key_of(plan.run_of(it))).collect();
        for run in runs {
            if let std::collections::hash_map::Entry::Vacant(place) = self.outputs.entry(run) {
                place.insert(match known.remove(&run) {
                    Some(outputs) => outputs,
                    None => store.outputs_of(run).await?.into_iter().collect(),
                });
            }
        }
        Ok(())
    }

    /// For a node that hears of no attempt.
    pub fn forget_outputs(&mut self) {
        self.outputs.clear();
    }

    pub fn hear(&mut self, AttemptNotice { attempt, .. }: &AttemptNotice) {
        if let Some(outputs) = self.outputs.get_mut(&attempt.run) {
            outputs.insert(attempt.task.clone(), attempt.outputs.clone());
        }
    }

    /// The dispatcher keeps the ranks that are in force, boosts included.
    pub fn scene(&self, snapshot: &Snapshot, models: &mut Models) -> Scene<'static> {
        let (graph, dispatcher) = (&snapshot.graph, snapshot.dispatcher.clone());
        let mut scene = Scene::of_graph(graph, dispatcher, snapshot.at, models);
        for (run, recorded) in scene.runs.iter_mut().zip(snapshot.runs.iter()) {
            run.key = recorded.map_or(u64::MAX, |it| it.key.0 as u64);
            run.label = recorded.map(|it| it.key.to_string()).unwrap_or_default();
            run.reported = recorded.is_none_or(|it| it.origin != Origin::Test);
        }
        for instance in graph.plan().instances() {
            let (workflow, task) =
                (&graph.run_of(instance).workflow.name, &graph.task(instance).name);
            let details = snapshot.project.task(workflow, task);
            let Some(details) = details.filter(|_| scene.is_unfinished(instance)) else { continue };
            let own = &mut scene.instances[instance.index()];
            let mut known = self.features(snapshot, instance, task);
            // They are the same in every run, and so say something only of the first.
            if models.last_success(own.task).is_none() {
                known.extend(features::of_definition(details));
            }
            known.entry(features::VERSION.to_owned()).or_insert_with(|| features::version(details));
            let (known, release) = interned(&known, models);
            (own.features, own.release) = (Cow::Owned(known), release);
            own.memory_limit = details.memory_limit;
        }
        scene.hazards = self.hazards(snapshot, &scene, models);
        scene
    }

    fn features(&self, snapshot: &Snapshot, instance: InstanceId, task: &str) -> Features {
        let plan = snapshot.graph.plan();
        let run_of = |instance| snapshot.key_of(plan.run_of(instance));
        let started = run_of(instance).and_then(|run| self.running.get(&run)?.get(task));
        let mut known = started.cloned().unwrap_or_else(|| {
            let upstream = plan.upstream(instance).iter();
            let upstream =
                upstream.take(if has_inputs(snapshot, instance) { usize::MAX } else { 0 });
            features::of_upstream(upstream.filter_map(|&it| {
                self.outputs.get(&run_of(it)?)?.get(&snapshot.graph.task(it).name)
            }))
        });
        let read = run_of(instance).and_then(|run| self.readings.get(&run)?.get(task));
        known.extend(read.cloned().unwrap_or_default());
        known
    }

    fn hazards(&self, snapshot: &Snapshot, scene: &Scene<'_>, models: &mut Models) -> Vec<Hazard> {
        let Some(findings) = self.findings.as_ref().filter(|it| !it.is_empty()) else {
            return Vec::new();
        };
        let (plan, mut waiting) = (scene.plan(), HashMap::<_, Vec<InstanceId>>::new());
        for instance in plan.instances() {
            let is_real = scene.runs[plan.run_of(instance).index()].reported;
            if is_real && matches!(scene.dispatcher.progress(instance), Progress::Waiting { .. }) {
                waiting.entry(scene.instances[instance.index()].task).or_default().push(instance);
            }
        }
        let hazards = findings.iter().map(|finding| {
            // An upstream task that was running then may be rebuilding the table.
            let was_running = |&it: &InstanceId| matches!(snapshot.dispatcher.progress(it), Progress::Running { since, .. } if since <= finding.since);
            let may_be_passing = |it: InstanceId| {
                finding.cause == Cause::SchemaChanged && plan.upstream(it).iter().any(was_running)
            };
            let mut instances = Vec::new();
            for (workflow, task) in &finding.tasks {
                let task = models.task(workflow, task);
                // A task that has succeeded since has shown that it does not mind.
                if models.last_success(task).is_none_or(|began| began < finding.since) {
                    let own = waiting.get(&task).into_iter().flatten().copied();
                    instances.extend(own.filter(|&it| !may_be_passing(it)));
                }
            }
            let (cause, probability) = (finding.cause, finding.probability);
            Hazard { cause, evidence: finding.evidence.clone(), probability, instances }
        });
        hazards.filter(|hazard| !hazard.instances.is_empty()).collect()
    }
}

/// Features as the models take them, and apart from those the task's version.
pub fn interned(known: &Features, models: &mut Models) -> (Vec<(u32, FeatureValue)>, Option<u64>) {
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    let others = known.iter().filter(|(name, _)| *name != features::VERSION);
    let others = others.map(|(name, text)| (name, FeatureValue::of_text(text)));
    (models.features(others), known.get(features::VERSION).map(|text| hasher.hash_one(text)))
}

/// Whether all that it waits for has ended.
fn has_inputs(snapshot: &Snapshot, instance: InstanceId) -> bool {
    let has_ended =
        |&it: &InstanceId| matches!(snapshot.dispatcher.progress(it), Progress::Ended { .. });
    snapshot.graph.plan().upstream(instance).iter().all(has_ended)
}
