//! Runs samples on all cores, and reads what happened in each.

use std::sync::atomic::{AtomicUsize, Ordering};

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::plan::{ExpectedStart, InstanceId};
use rayon::prelude::*;

use super::expected_runs;
use super::offset::Offset;
use super::sample::Sampler;
use super::setup::{Columns, Setup};

pub struct SampleResult<'a> {
    pub(super) number: usize,
    pub times: SampleTimes<'a>,
    sampler: &'a Sampler<'a>,
}

impl SampleResult<'_> {
    pub fn expected_tick(&self, start: &ExpectedStart) -> Option<Moment> {
        expected_runs::expected_tick(self.sampler.dispatcher(), start)
    }

    /// Returns the instance's deadline in this sample, which may count from a simulated event.
    pub fn deadline(&self, instance: InstanceId) -> Option<Moment> {
        let plan = self.sampler.dispatcher().plan();
        let relative = plan.expected_start(plan.run_of(instance)).and_then(|start| {
            let sla = start.relative_slas.iter().find(|sla| sla.instance == instance)?;
            Some(self.expected_tick(start)?.max(self.times.as_of) + sla.within)
        });
        relative.or(plan.sla_deadline(instance).map(|sla| sla.deadline))
    }

    pub fn is_on_time(&self, instance: InstanceId) -> bool {
        self.end(instance).is_some_and(|end| Some(end) <= self.deadline(instance))
    }

    pub fn start(&self, instance: InstanceId) -> Option<Moment> {
        self.times.start(instance)
    }

    pub fn end(&self, instance: InstanceId) -> Option<Moment> {
        self.times.end(instance)
    }

    /// The time by which other tasks slowed the instance.
    pub fn contention(&self, instance: InstanceId) -> Millis {
        self.sampler.contention(instance)
    }

    /// The time for which the instance waited for someone to repair it.
    pub fn repair(&self, instance: InstanceId) -> Millis {
        self.sampler.repair(instance)
    }
}

/// The starts and ends of one sample.
#[derive(Clone, Copy)]
pub struct SampleTimes<'a> {
    pub(super) row: &'a [Offset],
    pub(super) columns: Columns,
    pub(super) as_of: Moment,
}

impl SampleTimes<'_> {
    /// Returns the start of the first attempt, or `as_of` if one was already running.
    pub fn start(&self, instance: InstanceId) -> Option<Moment> {
        self.moment(self.columns.start(instance))
    }

    /// Returns the instance's end, if it succeeded or was skipped in this sample.
    pub fn end(&self, instance: InstanceId) -> Option<Moment> {
        self.moment(self.columns.end(instance))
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
    let (columns, next) = (setup.columns(), AtomicUsize::new(0));
    // Each thread takes one sample at a time, so that it needs one sampler and none waits long.
    let threads = (0..rayon::current_num_threads().min(samples)).into_par_iter();
    let results = threads.flat_map_iter(|_| {
        let (mut sampler, mut row) = (Sampler::new(setup), vec![Offset::NEVER; columns.width]);
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let read = &read;
        numbers.take_while(move |&number| number < samples).map(move |number| {
            (setup.pause)();
            row.fill(Offset::NEVER);
            sampler.simulate(number as u64, &mut row);
            let times = SampleTimes { row: &row, columns, as_of: setup.as_of };
            (number, read(&SampleResult { number, times, sampler: &sampler }))
        })
    });
    let mut results: Vec<_> = results.collect();
    results.sort_by_key(|&(number, _)| number);
    results.into_iter().map(|(_, result)| result).collect()
}
