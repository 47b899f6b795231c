//! A forecast of one snapshot of the live scheduler.

use std::time::{Duration, Instant};

use landfall_engine::Snapshot;
use landfall_predictor::forecast::{Forecast, Sampling, TooManySamples, forecast};
use landfall_predictor::model::Models;
use landfall_predictor::scene::Scene;
use landfall_scheduler::time::Millis;
use landfall_store::Origin;

/// Samples times instances. It keeps a refresh to about half a second on two cores.
const SAMPLED_INSTANCES: usize = 3_000_000;

#[derive(Debug)]
pub struct Outlook {
    /// The ids in `forecast` are those of this snapshot's plan.
    pub snapshot: Snapshot,
    pub forecast: Forecast,
    pub took: Duration,
    /// By instance: how long its task usually takes, or `None` if it has never succeeded.
    pub usual: Vec<Option<Millis>>,
}

impl Outlook {
    pub(crate) fn of(snapshot: Snapshot, models: &mut Models) -> Result<Self, TooManySamples> {
        let began = Instant::now();
        let scene = scene(&snapshot, models);
        let samples = (SAMPLED_INSTANCES / scene.plan().instance_count().max(1)).clamp(200, 1000);
        // One seed throughout, so that a forecast moves only when something has happened.
        let sampling = Sampling { samples: Some(samples as u32), seed: 0 };
        let forecast = forecast(&scene, models, sampling)?;
        let usual = scene.instances.iter().map(|it| models.mean_of_last_ten(it.task));
        let usual = usual.map(|seconds| Some(Millis::from_seconds(seconds?.into()))).collect();
        Ok(Self { snapshot, forecast, took: began.elapsed(), usual })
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
