//! A scene made ready to simulate. Forecasts, explanations and what-ifs all start from one.

use landfall_scheduler::dispatch::Dispatcher;
use landfall_scheduler::priority::Ranks;

use crate::forecast::{Budget, MAX_SAMPLED_INSTANCES, Sampling, TooManySamples};
use crate::latest_start::LatestStarts;
use crate::model::Models;
use crate::scene::Scene;
use crate::simulation::{Night, Setup, Tables};

const BY_DEFAULT: Budget = Budget { work: 10_000_000, fewest: 200, most: 1000 };

pub struct Study<'a> {
    pub(crate) scene: &'a Scene<'a>,
    pub(crate) models: &'a Models,
    pub(crate) tables: Tables,
    pub(crate) latest: LatestStarts,
    /// Those of `prioritize: graph`, and of `prioritize: forecast`.
    pub(crate) graph_ranks: Ranks,
    pub(crate) ranks: Ranks,
    pub(crate) samples: usize,
    pub(crate) dispatcher: Dispatcher,
    seed: u64,
}

impl<'a> Study<'a> {
    pub fn new(
        scene: &'a Scene<'a>,
        models: &'a Models,
        sampling: Sampling,
    ) -> Result<Self, TooManySamples> {
        let instances = scene.plan().instance_count();
        let samples = match sampling.samples {
            Some(samples) => samples.max(1) as usize,
            None => BY_DEFAULT.samples(scene),
        };
        if samples * instances.max(16) > MAX_SAMPLED_INSTANCES {
            return Err(TooManySamples { samples, instances });
        }
        Ok(Self::of(scene, models, Night::Tonight, samples, sampling.seed))
    }

    pub fn scene(&self) -> &'a Scene<'a> {
        self.scene
    }

    /// From here on it simulates this order, and not the scene's.
    pub fn reprioritize(&mut self, ranks: Ranks) {
        self.dispatcher.reprioritize(ranks);
    }

    /// What gives another study the same draws.
    pub fn sampling(&self) -> Sampling {
        Sampling { samples: Some(self.samples as u32), seed: self.seed }
    }

    /// Another scene of the same size, on the same draws.
    pub(crate) fn alike<'b>(&self, scene: &'b Scene<'b>, night: Night) -> Study<'b>
    where
        'a: 'b,
    {
        Study::of(scene, self.models, night, self.samples, self.seed)
    }

    pub(crate) fn setup(&self) -> Setup<'_> {
        Setup {
            dispatcher: &self.dispatcher,
            tables: &self.tables,
            as_of: self.scene.as_of,
            seed: self.seed,
            spares_last_attempts: false,
        }
    }

    fn of(
        scene: &'a Scene<'a>,
        models: &'a Models,
        night: Night,
        samples: usize,
        seed: u64,
    ) -> Self {
        let plan = scene.plan();
        let (tables, graph_ranks) =
            rayon::join(|| Tables::new(scene, models, night), || Ranks::graph(plan));
        let latest = LatestStarts::of(scene, &tables);
        let ranks = graph_ranks.by_latest_start(plan, |it| latest.moments[it.index()]);
        let mut dispatcher = scene.dispatcher.clone();
        dispatcher.drive_observed_runs();
        if scene.takes_priorities {
            dispatcher.reprioritize(ranks.clone());
        }
        let promoted =
            || plan.instances().filter(|it| scene.instances[it.index()].supposed.promoted);
        if promoted().next().is_some() {
            dispatcher.reprioritize(dispatcher.ranks().boosted(plan, promoted()));
        }
        Self { scene, models, tables, latest, graph_ranks, ranks, samples, dispatcher, seed }
    }
}
