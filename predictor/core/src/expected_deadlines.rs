//! Estimates the deadlines that count from an event which is still to come.
//!
//! Rows and priorities need one time. Chances do not use it: each sample has its own deadline.

use std::sync::Arc;

use landfall_scheduler::dispatch::Dispatcher;

use crate::input::SimulationInput;
use crate::model::Models;
use crate::sampling::Sampling;
use crate::simulation::{Setup, map_samples};
use crate::simulator::Simulator;

const SAMPLES: u32 = 49;

impl SimulationInput<'_> {
    /// Counts each `within` of an expected run from that run's median tick.
    pub fn estimate_expected_deadlines(&mut self, models: &Models) {
        let starts = self.plan().expected_starts();
        let runs = Vec::from_iter(starts.filter(|(_, start)| !start.relative_slas.is_empty()));
        if runs.is_empty() {
            return;
        }
        let sampling = Sampling { samples: Some(SAMPLES), seed: 0 };
        let Ok(simulator) = Simulator::new(self, models, sampling) else { return };
        let setup = Setup { last_attempts_succeed: true, ..simulator.setup() };
        let samples = map_samples(&setup, simulator.samples, |sample| {
            Vec::from_iter(runs.iter().map(|(_, start)| sample.expected_tick(start)))
        });
        let mut plan = self.plan().clone();
        for (column, &(run, _)) in runs.iter().enumerate() {
            let mut ticks = Vec::from_iter(samples.iter().filter_map(|sample| sample[column]));
            ticks.sort_unstable();
            let earliest = self.as_of.max(plan.tick(run));
            plan.assume_tick(
                run,
                ticks.get(ticks.len() / 2).map_or(earliest, |&tick| tick.max(earliest)),
            );
        }
        let (ranks, progress) =
            (self.dispatcher.ranks().clone(), |id| self.dispatcher.progress(id));
        self.dispatcher = Dispatcher::restore(Arc::new(plan), ranks, progress);
    }
}
