//! All samples of one simulation, and their quantiles.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};

use landfall_model::time::Moment;
use landfall_scheduler::plan::{InstanceId, Plan, RunId};
use rayon::prelude::*;

use super::offset::Offset;
use super::results::{SampleTimes, map_samples};
use super::setup::{Columns, Setup};
use crate::sampling::SampleBudget;

/// Columns gathered at once, so that each cache line of the samples is read once.
const TILE_COLUMNS: usize = 128;
/// Only the median of a start is used, so a large input keeps the starts of fewer samples.
const START_BUDGET: SampleBudget = SampleBudget { work: 3_000_000, min: 50, max: usize::MAX };

/// A run's end or, with an instance, that instance's.
pub type Subject = (RunId, Option<InstanceId>);

pub struct Samples<'a> {
    plan: &'a Plan,
    /// All but the first `with_starts` end before the starts.
    rows: Vec<Vec<Offset>>,
    with_starts: usize,
    columns: Columns,
    as_of: Moment,
    /// The samples in which each SLA is met whose deadline counts from a simulated event.
    relative_on_time: HashMap<InstanceId, AtomicU32>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    /// The number of samples in which the event happened, or the instance was skipped.
    pub happened: u32,
    /// The number of samples in which the event happened by the deadline.
    pub on_time: u32,
    /// The 10th, 50th and 90th percentile of the event's time. Starts have the 50th three times.
    /// Skips count only if the instance never ran.
    pub quantiles: Option<[Moment; 3]>,
}

impl<'a> Samples<'a> {
    pub fn of(setup: &Setup<'a>, count: usize) -> Self {
        let (instances, columns) = (setup.dispatcher.plan().instance_count(), setup.columns());
        let with_starts = START_BUDGET.samples_of(instances).min(count);
        let samples = Self::keeping(setup, count, |number, row| {
            row[..if number < with_starts { columns.width } else { columns.first_start }].to_vec()
        });
        Self { with_starts, ..samples }
    }

    /// Like [`Self::of`] and then [`Self::ends`], but holds only the subjects' ends meanwhile.
    pub fn only_ends(setup: &Setup<'a>, count: usize, subjects: &[Subject]) -> Vec<Summary> {
        let kept = Vec::from_iter(subjects.iter().map(|&own| end_column(setup.columns(), own)));
        Self::keeping(setup, count, |_, row| kept.iter().map(|&column| row[column]).collect())
            .ends_in(subjects, |index| index)
    }

    /// `keep` gets each sample's number and row.
    fn keeping(
        setup: &Setup<'a>,
        count: usize,
        keep: impl Fn(usize, &[Offset]) -> Vec<Offset> + Sync,
    ) -> Self {
        let (plan, columns) = (&**setup.dispatcher.plan(), setup.columns());
        let relative = plan.relative_slas().map(|sla| (sla.instance, AtomicU32::new(0)));
        let relative_on_time: HashMap<_, _> = relative.collect();
        let rows = map_samples(setup, count, |sample| {
            for (instance, on_time) in &relative_on_time {
                on_time.fetch_add(sample.is_on_time(*instance).into(), Ordering::Relaxed);
            }
            keep(sample.number, sample.times.row)
        });
        Self { plan, rows, with_starts: 0, columns, as_of: setup.as_of, relative_on_time }
    }

    /// The first samples, whose starts are known.
    pub fn with_starts(&self) -> impl Iterator<Item = SampleTimes<'_>> {
        let rows = self.rows[..self.with_starts].iter();
        rows.map(|row| SampleTimes { row, columns: self.columns, as_of: self.as_of })
    }

    pub fn ends(&self, subjects: &[Subject]) -> Vec<Summary> {
        self.ends_in(subjects, |index| end_column(self.columns, subjects[index]))
    }

    fn ends_in(
        &self,
        subjects: &[Subject],
        column: impl Fn(usize) -> usize + Sync,
    ) -> Vec<Summary> {
        let columns = |index: usize| [column(index)];
        summarize_columns(&self.rows, subjects.len(), columns, |index, [ends]| {
            let instance = subjects[index].1;
            let sla = instance.and_then(|instance| self.plan.sla_deadline(instance));
            let on_time = match instance.and_then(|own| self.relative_on_time.get(&own)) {
                Some(count) => count.load(Ordering::Relaxed),
                None => sla.filter(|sla| sla.deadline >= self.as_of).map_or(0, |sla| {
                    let limit = Offset::new(sla.deadline - self.as_of);
                    count(ends, |end| end.is_by(limit)) as u32
                }),
            };
            Summary { on_time, ..self.summarize(ends) }
        })
    }

    /// `ends` must be those of the same subjects. A run has no start.
    pub fn starts(&self, subjects: &[Subject], ends: &[Summary]) -> Vec<Summary> {
        let columns = |index: usize| {
            let end = end_column(self.columns, subjects[index]);
            [subjects[index].1.map_or(end, |instance| self.columns.start(instance)), end]
        };
        let (rows, all) = (&self.rows[..self.with_starts], self.rows.len());
        summarize_columns(rows, subjects.len(), columns, |index, [starts, own_ends]| {
            let (started, ended) =
                (count(starts, Offset::has_run), count(own_ends, Offset::has_run));
            if started == 0 || subjects[index].1.is_none() {
                return Summary::default();
            }
            // The start takes the rank that the median end has among these samples. Their own median
            // could lie after the median end of all.
            let rank = match ends[index].quantiles.filter(|_| rows.len() < all && ended > 0) {
                Some([_, median, _]) => {
                    let limit = Offset::new(median - self.as_of);
                    count(own_ends, |end| end <= limit).saturating_sub(1) * started / ended
                }
                None => started / 2,
            };
            let start = self.as_of + starts.select_nth_unstable(rank).1.millis();
            let happened = (started * all / rows.len()) as u32;
            Summary { happened, on_time: 0, quantiles: Some([start; 3]) }
        })
    }

    /// The percentiles of a successful attempt's seconds. The lengths must depend on the night.
    pub fn lengths(&self, instances: &[InstanceId]) -> Vec<Option<[f64; 3]>> {
        let column = |index: usize| [self.columns.length(instances[index])];
        summarize_columns(&self.rows, instances.len(), column, |_, [lengths]| {
            Some(self.summarize(lengths).quantiles?.map(|end| (end - self.as_of).as_seconds()))
        })
    }

    fn summarize(&self, values: &mut [Offset]) -> Summary {
        let (happened, ran) =
            (count(values, |own| own != Offset::NEVER), count(values, Offset::has_run));
        let count = if ran > 0 { ran } else { happened };
        let quantiles = (count > 0).then(|| {
            let (low, middle, high) = (count / 10, count / 2, count * 9 / 10);
            let (below, &mut median, above) = values.select_nth_unstable(middle);
            let mut quantiles = [median; 3];
            if low < middle {
                quantiles[0] = *below.select_nth_unstable(low).1;
            }
            if high > middle {
                quantiles[2] = *above.select_nth_unstable(high - middle - 1).1;
            }
            quantiles.map(|offset| self.as_of + offset.millis())
        });
        Summary { happened: happened as u32, on_time: 0, quantiles }
    }
}

fn end_column(columns: Columns, (run, instance): Subject) -> usize {
    instance.map_or_else(|| columns.run_end(run), |instance| columns.end(instance))
}

fn count(values: &[Offset], test: impl Fn(Offset) -> bool) -> usize {
    values.iter().map(|&value| u32::from(test(value))).sum::<u32>() as usize
}

/// For each of `count` subjects, passes the values of its columns in all rows to `summarize`.
fn summarize_columns<const COLUMNS: usize, T: Clone + Default + Send>(
    rows: &[Vec<Offset>],
    count: usize,
    columns_of: impl Fn(usize) -> [usize; COLUMNS] + Sync,
    summarize: impl Fn(usize, [&mut [Offset]; COLUMNS]) -> T + Sync,
) -> Vec<T> {
    let (mut results, samples) = (vec![T::default(); count], rows.len());
    results.par_chunks_mut(TILE_COLUMNS).enumerate().for_each_init(
        || vec![Offset::NEVER; TILE_COLUMNS * COLUMNS * samples],
        |gathered, (tile, results)| {
            let indices = tile * TILE_COLUMNS..tile * TILE_COLUMNS + results.len();
            let columns = Vec::from_iter(indices.clone().flat_map(&columns_of));
            for (sample, row) in rows.iter().enumerate() {
                for (values, &column) in gathered.chunks_exact_mut(samples).zip(&columns) {
                    values[sample] = row[column];
                }
            }
            let mut values = gathered.chunks_exact_mut(samples);
            for (index, result) in indices.zip(results) {
                *result =
                    summarize(index, std::array::from_fn(|_| values.next().unwrap_or_default()));
            }
        },
    );
    results
}
