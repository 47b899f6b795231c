//! A forecast of one snapshot of the live scheduler.

use std::time::{Duration, Instant};

use landfall_engine::Snapshot;
use landfall_predictor::forecast::{Forecast, Sampling, TooManySamples};
use landfall_predictor::model::Models;
use landfall_predictor::risk::{Risk, risks};
use landfall_predictor::scene::Scene;
use landfall_predictor::steering::{Promotion, Steered, Steering};
use landfall_predictor::study::Study;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::time::Millis;
use landfall_scheduler::workflow::Prioritize;
use landfall_store::Origin;

/// Samples times instances. It bounds the cost of a refresh.
const SAMPLED_INSTANCES: usize = 3_000_000;

#[derive(Debug)]
pub struct Outlook {
    /// The ids in `forecast` are those of this snapshot's plan.
    pub snapshot: Snapshot,
    pub forecast: Forecast,
    /// The most at stake first.
    pub risks: Vec<Risk>,
    pub took: Duration,
    /// By instance: how long its task usually takes, or `None` if it has never succeeded.
    pub usual: Vec<Option<Millis>>,
    /// The order for the dispatcher, under `prioritize: forecast`.
    pub(crate) steered: Option<Steered>,
    scene: Scene<'static>,
}

impl Outlook {
    /// Why the dispatcher starts an instance earlier than `prioritize: graph` would, if it does.
    pub fn promotion(&self, instance: InstanceId) -> Option<Promotion> {
        self.steered.as_ref()?.promotion(&self.scene, instance)
    }

    pub(crate) fn of(
        snapshot: Snapshot,
        models: &mut Models,
        steering: &mut Steering,
    ) -> Result<Self, TooManySamples> {
        let began = Instant::now();
        let scene = scene(&snapshot, models);
        let samples = (SAMPLED_INSTANCES / scene.plan().instance_count().max(1)).clamp(200, 1000);
        // One seed throughout, so that a forecast moves only when something has happened.
        let sampling = Sampling { samples: Some(samples as u32), seed: 0 };
        let study = Study::new(&scene, models, sampling)?;
        let forecast = study.forecast();
        let steers = snapshot.project.definitions.prioritize == Prioritize::Forecast;
        let steered = steers.then(|| steering.steer(&study));
        let risks = risks(&scene, models, &forecast);
        let usual = scene.instances.iter().map(|it| models.mean_of_last_ten(it.task));
        let usual = usual.map(|seconds| Some(Millis::from_seconds(seconds?.into()))).collect();
        Ok(Self { snapshot, forecast, risks, steered, scene, took: began.elapsed(), usual })
    }
}

/// The dispatcher keeps the ranks that are in force, boosts included.
fn scene(snapshot: &Snapshot, models: &mut Models) -> Scene<'static> {
    let dispatcher = snapshot.dispatcher.clone();
    let mut scene = Scene::of_graph(&snapshot.graph, dispatcher, snapshot.at, models);
    for (run, recorded) in scene.runs.iter_mut().zip(snapshot.runs.iter()) {
        run.key = recorded.map_or(u64::MAX, |it| it.key.0 as u64);
        run.label = recorded.map(|it| it.key.to_string()).unwrap_or_default();
        run.reported = recorded.is_none_or(|it| it.origin != Origin::Test);
    }
    scene
}
