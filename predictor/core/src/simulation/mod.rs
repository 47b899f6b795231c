//! The Monte Carlo simulation: many samples of one input on all cores, reduced to quantiles.

mod draws;
mod sample;
mod tables;

use jiff::Timestamp;
use landfall_model::time::Moment;
use landfall_scheduler::plan::{InstanceId, RunId};
use rayon::prelude::*;

pub use sample::Setup;
use sample::{Offset, Sampler};
pub use tables::{FailureProbabilities, Scenario, Tables};

/// Columns gathered at once, so that each cache line of the samples is read once.
const TILE_COLUMNS: usize = 32;

/// Statistics of every start and end, over all samples.
pub struct Summaries {
    columns: Vec<Summary>,
    instances: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    /// The number of samples in which the event happened.
    pub happened: u32,
    /// The number of samples in which the event happened by the deadline.
    pub on_time: u32,
    /// The 10th, 50th and 90th percentile of the event's time. Starts have only the 50th.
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
}

pub struct SampleResult<'a> {
    row: &'a [Offset],
    as_of: Moment,
}

impl SampleResult<'_> {
    /// Returns the start of the first attempt, or `as_of` if one was already running.
    pub fn start(&self, instance: InstanceId) -> Option<Moment> {
        self.moment(2 * instance.index())
    }

    /// Returns the instance's end, if it succeeded in this sample.
    pub fn end(&self, instance: InstanceId) -> Option<Moment> {
        self.moment(2 * instance.index() + 1)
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
    let plan = setup.dispatcher.plan();
    let width = 2 * plan.instance_count() + plan.runs().len();
    let buffers = || (Sampler::new(setup), vec![Offset::NEVER; width]);
    let numbers = (0..samples).into_par_iter().with_min_len(8);
    let results = numbers.map_init(buffers, |(sampler, row), sample| {
        row.fill(Offset::NEVER);
        sampler.simulate(sample as u64, row);
        read(&SampleResult { row, as_of: setup.as_of })
    });
    results.collect()
}

pub fn round_to_second(moment: Moment) -> Timestamp {
    Moment(moment.0.saturating_add(500).div_euclid(1000) * 1000).timestamp()
}

pub fn simulate(setup: &Setup<'_>, samples: usize) -> Summaries {
    let plan = setup.dispatcher.plan();
    let instances = plan.instance_count();
    let width = 2 * instances + plan.runs().len();
    let mut columns = vec![Summary::default(); width];
    let rows: Vec<Vec<Offset>> = (0..samples)
        .into_par_iter()
        .with_min_len(16)
        .map_init(
            || Sampler::new(setup),
            |sampler, sample| {
                let mut row = vec![Offset::NEVER; width];
                sampler.simulate(sample as u64, &mut row);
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
    Summaries { columns, instances }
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
        values.iter().filter(|&&value| value <= limit).count()
    });
    let quantiles = (happened > 0).then(|| {
        let (low, middle, high) = (happened / 10, happened / 2, happened * 9 / 10);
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
