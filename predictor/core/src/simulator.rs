//! An input prepared for simulation. Forecasts, explanations and what-ifs all start from one.

use std::sync::Arc;

use landfall_scheduler::dispatch::Dispatcher;
use landfall_scheduler::priority::Ranks;

use crate::input::SimulationInput;
use crate::latest_start::LatestStarts;
use crate::model::Models;
use crate::sampling::{MAX_SAMPLED_INSTANCES, SampleBudget, Sampling, TooManySamples};
use crate::simulation::{Scenario, Setup, Tables, UnplannedWork};
use crate::usual_night::UsualNight;

const DEFAULT_BUDGET: SampleBudget = SampleBudget { work: 10_000_000, min: 200, max: 1000 };

pub struct Simulator<'a> {
    pub(crate) input: &'a SimulationInput<'a>,
    pub(crate) models: &'a Models,
    pub(crate) tables: Arc<Tables>,
    pub(crate) latest: Arc<LatestStarts>,
    /// The ranks under `prioritize: graph`. `ranks` has those under `prioritize: forecast`.
    pub(crate) graph_ranks: Ranks,
    pub(crate) ranks: Ranks,
    pub(crate) samples: usize,
    /// The samples in which critical paths are traced.
    pub(crate) traced_samples: usize,
    pub(crate) usual_night: Option<Arc<UsualNight>>,
    pub(crate) dispatcher: Dispatcher,
    seed: u64,
    pause: fn(),
}

/// What a simulator has worked out from its input and models, to make another without that work.
#[derive(Clone)]
pub struct Preparation {
    tables: Arc<Tables>,
    latest: Arc<LatestStarts>,
    graph_ranks: Ranks,
    ranks: Ranks,
    samples: usize,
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
        let preparation = Preparation::of(input, models, Scenario::Tonight, samples, sampling.seed);
        Ok(Self::prepared(input, models, preparation))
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
        (self.pause)();
        let preparation = Preparation::of(input, self.models, scenario, self.samples, self.seed);
        Simulator::prepared(input, self.models, preparation).pausing(self.pause)
    }

    /// Like [`Self::with_input`], for an input that differs only in its slots or priorities.
    pub(crate) fn with_same_tables<'b>(&'b self, input: &'b SimulationInput<'b>) -> Simulator<'b> {
        Simulator::prepared(input, self.models, self.preparation()).pausing(self.pause)
    }

    pub(crate) fn setup(&self) -> Setup<'_> {
        let setup = Setup::new(&self.dispatcher, &self.tables, self.input.as_of);
        Setup { seed: self.seed, pause: self.pause, ..setup }
    }

    /// `preparation` must come from a simulator with the same input and models.
    pub fn prepared(
        input: &'a SimulationInput<'a>,
        models: &'a Models,
        preparation: Preparation,
    ) -> Self {
        let (plan, Preparation { tables, latest, graph_ranks, ranks, samples, seed }) =
            (input.plan(), preparation);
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
        Self {
            input,
            models,
            tables,
            latest,
            graph_ranks,
            ranks,
            samples,
            traced_samples: samples,
            usual_night: None,
            dispatcher,
            seed,
            pause: || (),
        }
    }

    pub fn preparation(&self) -> Preparation {
        let Self { tables, latest, graph_ranks, ranks, samples, seed, .. } = self;
        let (tables, latest) = (Arc::clone(tables), Arc::clone(latest));
        Preparation {
            tables,
            latest,
            graph_ranks: graph_ranks.clone(),
            ranks: ranks.clone(),
            samples: *samples,
            seed: *seed,
        }
    }

    /// Calls `pause` before each sample, so that the caller can let other work go first.
    pub fn pausing(self, pause: fn()) -> Self {
        Self { pause, ..self }
    }

    /// Traces critical paths in no more samples than the budget allows.
    pub fn tracing_within(self, budget: SampleBudget) -> Self {
        Self { traced_samples: self.samples.min(budget.samples(self.input)), ..self }
    }

    /// Explanations then simulate a usual night only for what this one lacks.
    pub fn with_usual_night(self, usual_night: Option<Arc<UsualNight>>) -> Self {
        Self { usual_night, ..self }
    }
}

impl Preparation {
    /// Takes no more samples than the budget allows.
    pub fn within(self, budget: SampleBudget) -> Self {
        Self { samples: self.samples.min(budget.samples_of(self.tables.durations.len())), ..self }
    }

    fn of(
        input: &SimulationInput<'_>,
        models: &Models,
        scenario: Scenario,
        samples: usize,
        seed: u64,
    ) -> Self {
        let plan = input.plan();
        let (mut tables, graph_ranks) =
            rayon::join(|| Tables::new(input, models, scenario), || Ranks::graph(plan));
        tables.unplanned = UnplannedWork::of(input, &tables);
        let latest = LatestStarts::of(input, &tables);
        let ranks = latest.order(latest.moments.clone()).ranks(plan, &graph_ranks);
        Self {
            tables: Arc::new(tables),
            latest: Arc::new(latest),
            graph_ranks,
            ranks,
            samples,
            seed,
        }
    }
}
