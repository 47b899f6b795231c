//! An input prepared for simulation. Forecasts, explanations and what-ifs all start from one.

use landfall_scheduler::dispatch::Dispatcher;
use landfall_scheduler::priority::Ranks;

use crate::input::SimulationInput;
use crate::latest_start::LatestStarts;
use crate::model::Models;
use crate::sampling::{MAX_SAMPLED_INSTANCES, SampleBudget, Sampling, TooManySamples};
use crate::simulation::{Scenario, Setup, Tables};

const DEFAULT_BUDGET: SampleBudget = SampleBudget { work: 10_000_000, min: 200, max: 1000 };

pub struct Simulator<'a> {
    pub(crate) input: &'a SimulationInput<'a>,
    pub(crate) models: &'a Models,
    pub(crate) tables: Tables,
    pub(crate) latest: LatestStarts,
    /// The ranks under `prioritize: graph`. `ranks` has those under `prioritize: forecast`.
    pub(crate) graph_ranks: Ranks,
    pub(crate) ranks: Ranks,
    pub(crate) samples: usize,
    pub(crate) dispatcher: Dispatcher,
    seed: u64,
}

impl<'a> Simulator<'a> {
    pub fn new(
        input: &'a SimulationInput<'a>,
        models: &'a Models,
        sampling: Sampling,
    ) -> Result<Self, TooManySamples> {
        let instances = input.plan().instance_count();
        let samples = match sampling.samples {
            Some(samples) => samples.max(1) as usize,
            None => DEFAULT_BUDGET.samples(input),
        };
        if samples * instances.max(16) > MAX_SAMPLED_INSTANCES {
            return Err(TooManySamples { samples, instances });
        }
        Ok(Self::of(input, models, Scenario::Tonight, samples, sampling.seed))
    }

    pub fn input(&self) -> &'a SimulationInput<'a> {
        self.input
    }

    /// Simulates with these ranks from now on, instead of the input's.
    pub fn reprioritize(&mut self, ranks: Ranks) {
        self.dispatcher.reprioritize(ranks);
    }

    /// Returns the settings that give another simulator the same draws.
    pub fn sampling(&self) -> Sampling {
        Sampling { samples: Some(self.samples as u32), seed: self.seed }
    }

    /// Returns a simulator for another input of the same size, with the same draws.
    pub(crate) fn with_input<'b>(
        &self,
        input: &'b SimulationInput<'b>,
        scenario: Scenario,
    ) -> Simulator<'b>
    where
        'a: 'b,
    {
        Simulator::of(input, self.models, scenario, self.samples, self.seed)
    }

    pub(crate) fn setup(&self) -> Setup<'_> {
        Setup {
            dispatcher: &self.dispatcher,
            tables: &self.tables,
            as_of: self.input.as_of,
            seed: self.seed,
            last_attempts_succeed: false,
            mended_at: None,
        }
    }

    fn of(
        input: &'a SimulationInput<'a>,
        models: &'a Models,
        scenario: Scenario,
        samples: usize,
        seed: u64,
    ) -> Self {
        let plan = input.plan();
        let (tables, graph_ranks) =
            rayon::join(|| Tables::new(input, models, scenario), || Ranks::graph(plan));
        let latest = LatestStarts::of(input, &tables);
        let ranks = latest.order(latest.moments.clone()).ranks(plan, &graph_ranks);
        let mut dispatcher = input.dispatcher.clone();
        dispatcher.drive_observed_runs();
        if input.uses_forecast_priorities {
            dispatcher.reprioritize(ranks.clone());
        }
        let promoted = || {
            plan.instances().filter(|instance| input.instances[instance.index()].overrides.promoted)
        };
        if promoted().next().is_some() {
            dispatcher.reprioritize(dispatcher.ranks().boosted(plan, promoted()));
        }
        Self { input, models, tables, latest, graph_ranks, ranks, samples, dispatcher, seed }
    }
}
