//! The Monte Carlo simulation: many samples of one input on all cores, reduced to quantiles.

mod attempts;
mod draws;
mod expected_runs;
mod fan_out;
mod offset;
mod run_table;
mod running;
mod sample;
mod setup;
mod shared_clocks;
mod tables;

use std::sync::atomic::{AtomicU32, Ordering};

use jiff::Timestamp;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Dispatcher;
use landfall_scheduler::plan::{ExpectedStart, InstanceId, RunId};
use rayon::prelude::*;

use offset::Offset;
use sample::{SampleState, Sampler};
pub use setup::Setup;
pub use shared_clocks::SharedClocks;
pub use tables::{FailureProbabilities, Scenario, Tables};

/// Columns gathered at once, so that each cache line of the samples is read once.
const TILE_COLUMNS: usize = 32;

/// Statistics of every start and end, over all samples.
pub struct Summaries {
    columns: Vec<Summary>,
    instances: usize,
    first_length: usize,
    as_of: Moment,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    /// The number of samples in which the event happened, or the instance was skipped.
    pub happened: u32,
    /// The number of samples in which the event happened by the deadline.
    pub on_time: u32,
    /// The 10th, 50th and 90th percentile of the event's time. Starts have only the 50th. Skips
    /// count only if the instance never ran.
    pub quantiles: Option<[Moment; 3]>,
}

impl Summaries {
    pub fn start(&self, instance: InstanceId) -> Summary {
        self.columns[2 * instance.index()]
    }

    pub fn end(&self, instance: InstanceId) -> Summary {
        self.columns[2 * instance.index() + 1]
    }

    pub fn run_end(&self, run: RunId) -> Summary {
        self.columns[2 * self.instances + run.index()]
    }

    /// The percentiles of a successful attempt's seconds, if they were recorded.
    pub fn length(&self, instance: InstanceId) -> Option<[f64; 3]> {
        let quantiles = self.columns.get(self.first_length + instance.index())?.quantiles?;
        Some(quantiles.map(|end| (end - self.as_of).as_seconds()))
    }
}

pub struct SampleResult<'a> {
    row: &'a [Offset],
    states: &'a [SampleState],
    dispatcher: &'a Dispatcher,
    as_of: Moment,
}

impl<'a> SampleResult<'a> {
    fn of(sampler: &'a Sampler<'_>, row: &'a [Offset], as_of: Moment) -> Self {
        Self { row, states: sampler.states(), dispatcher: sampler.dispatcher(), as_of }
    }

    pub fn expected_tick(&self, start: &ExpectedStart) -> Option<Moment> {
        expected_runs::expected_tick(self.dispatcher, start)
    }

    /// Returns the instance's deadline in this sample, which may count from a simulated event.
    pub fn deadline(&self, instance: InstanceId) -> Option<Moment> {
        let plan = self.dispatcher.plan();
        let relative = plan.expected_start(plan.run_of(instance)).and_then(|start| {
            let sla = start.relative_slas.iter().find(|sla| sla.instance == instance)?;
            Some(self.expected_tick(start)?.max(self.as_of) + sla.within)
        });
        relative.or(plan.sla_deadline(instance).map(|sla| sla.deadline))
    }

    pub fn is_on_time(&self, instance: InstanceId) -> bool {
        self.end(instance).is_some_and(|end| Some(end) <= self.deadline(instance))
    }

    /// Returns the start of the first attempt, or `as_of` if one was already running.
    pub fn start(&self, instance: InstanceId) -> Option<Moment> {
        self.moment(2 * instance.index())
    }

    /// Returns the instance's end, if it succeeded or was skipped in this sample.
    pub fn end(&self, instance: InstanceId) -> Option<Moment> {
        self.moment(2 * instance.index() + 1)
    }

    /// The time by which other tasks slowed the instance.
    pub fn contention(&self, instance: InstanceId) -> Millis {
        self.states.get(instance.index()).map_or(Millis::ZERO, |state| state.contention)
    }

    /// The time for which the instance waited for someone to repair it.
    pub fn repair(&self, instance: InstanceId) -> Millis {
        self.states.get(instance.index()).map_or(Millis::ZERO, |state| state.repair)
    }

    fn moment(&self, column: usize) -> Option<Moment> {
        (self.row[column] != Offset::NEVER).then(|| self.as_of + self.row[column].millis())
    }
}

/// Simulates each sample and applies `read` to it, in order.
pub fn map_samples<T: Send>(
    setup: &Setup<'_>,
    samples: usize,
    read: impl Fn(&SampleResult<'_>) -> T + Sync,
) -> Vec<T> {
    let width = setup.width();
    let buffers = || (Sampler::new(setup), vec![Offset::NEVER; width]);
    let numbers = (0..samples).into_par_iter().with_min_len(8);
    let results = numbers.map_init(buffers, |(sampler, row), sample| {
        row.fill(Offset::NEVER);
        sampler.simulate(sample as u64, row);
        read(&SampleResult::of(sampler, row, setup.as_of))
    });
    results.collect()
}

pub fn round_to_second(moment: Moment) -> Timestamp {
    Moment(moment.0.saturating_add(500).div_euclid(1000) * 1000).timestamp()
}

pub fn simulate(setup: &Setup<'_>, samples: usize) -> Summaries {
    let plan = setup.dispatcher.plan();
    let instances = plan.instance_count();
    let width = setup.width();
    let mut columns = vec![Summary::default(); width];
    let relative =
        Vec::from_iter(plan.relative_slas().map(|sla| (sla.instance, AtomicU32::new(0))));
    let rows: Vec<Vec<Offset>> = (0..samples)
        .into_par_iter()
        .with_min_len(16)
        .map_init(
            || Sampler::new(setup),
            |sampler, sample| {
                let mut row = vec![Offset::NEVER; width];
                sampler.simulate(sample as u64, &mut row);
                let result = SampleResult::of(sampler, &row, setup.as_of);
                for (instance, on_time) in &relative {
                    on_time.fetch_add(result.is_on_time(*instance).into(), Ordering::Relaxed);
                }
                row
            },
        )
        .collect();
    columns.par_chunks_mut(TILE_COLUMNS).enumerate().for_each_init(
        || vec![Offset::NEVER; TILE_COLUMNS * samples],
        |gathered, (tile, summaries)| {
            for (sample, row) in rows.iter().enumerate() {
                for (place, &offset) in
                    row[tile * TILE_COLUMNS..][..summaries.len()].iter().enumerate()
                {
                    gathered[place * samples + sample] = offset;
                }
            }
            let values = gathered.chunks_mut(samples);
            for (column, (summary, values)) in
                (tile * TILE_COLUMNS..).zip(summaries.iter_mut().zip(values))
            {
                let instance = (column < 2 * instances).then_some(InstanceId(column as u32 / 2));
                let is_start = instance.is_some() && column % 2 == 0;
                let deadline = instance
                    .and_then(|instance| plan.sla_deadline(instance))
                    .map(|sla| sla.deadline);
                *summary = summarize(values, setup.as_of, deadline, is_start);
            }
        },
    );
    for (instance, on_time) in relative {
        columns[2 * instance.index() + 1].on_time = on_time.into_inner();
    }
    Summaries { columns, instances, first_length: setup.first_length(), as_of: setup.as_of }
}

fn summarize(
    values: &mut [Offset],
    as_of: Moment,
    deadline: Option<Moment>,
    median_only: bool,
) -> Summary {
    let happened = values.iter().filter(|&&value| value != Offset::NEVER).count();
    let on_time = deadline.filter(|&deadline| deadline >= as_of).map_or(0, |deadline| {
        let limit = Offset::new(deadline - as_of);
        values.iter().filter(|value| value.is_by(limit)).count()
    });
    let ran = values.iter().filter(|value| value.has_run()).count();
    let count = if ran > 0 { ran } else { happened };
    let quantiles = (count > 0).then(|| {
        let (low, middle, high) = (count / 10, count / 2, count * 9 / 10);
        let (below, &mut median, above) = values.select_nth_unstable(middle);
        let mut quantiles = [median; 3];
        if !median_only && low < middle {
            quantiles[0] = *below.select_nth_unstable(low).1;
        }
        if !median_only && high > middle {
            quantiles[2] = *above.select_nth_unstable(high - middle - 1).1;
        }
        quantiles.map(|offset| as_of + offset.millis())
    });
    Summary { happened: happened as u32, on_time: on_time as u32, quantiles }
}
