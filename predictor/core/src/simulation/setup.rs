//! What all samples of one simulation share.

use landfall_model::time::Moment;
use landfall_scheduler::dispatch::Dispatcher;
use landfall_scheduler::plan::{InstanceId, RunId};

use super::tables::Tables;

pub struct Setup<'a> {
    pub dispatcher: &'a Dispatcher,
    pub tables: &'a Tables,
    pub as_of: Moment,
    pub seed: u64,
    /// Last attempts never fail by chance, which conditions the simulation on overall success.
    pub last_attempts_succeed: bool,
    /// All that has already failed is rerun at this time, instead of when its owner usually does.
    pub mended_at: Option<Moment>,
    /// If there are any, a sample may stop once they have all succeeded.
    pub targets: &'a [InstanceId],
    /// Called before each sample.
    pub pause: fn(),
}

/// The columns of a sample's row: each instance's end, each run's end, the length of each
/// instance's successful attempt if lengths depend on the night, and each instance's start.
#[derive(Clone, Copy)]
pub struct Columns {
    first_run_end: usize,
    first_length: usize,
    pub first_start: usize,
    pub width: usize,
}

impl<'a> Setup<'a> {
    pub fn new(dispatcher: &'a Dispatcher, tables: &'a Tables, as_of: Moment) -> Self {
        Self {
            dispatcher,
            tables,
            as_of,
            seed: 0,
            last_attempts_succeed: false,
            mended_at: None,
            targets: &[],
            pause: || (),
        }
    }

    pub fn columns(&self) -> Columns {
        let plan = self.dispatcher.plan();
        let instances = plan.instance_count();
        let first_length = instances + plan.runs().len();
        let lengths = if self.tables.has_dependent_lengths() { instances } else { 0 };
        let first_start = first_length + lengths;
        Columns {
            first_run_end: instances,
            first_length,
            first_start,
            width: first_start + instances,
        }
    }
}

impl Columns {
    #[inline]
    pub fn end(self, instance: InstanceId) -> usize {
        instance.index()
    }

    #[inline]
    pub fn run_end(self, run: RunId) -> usize {
        self.first_run_end + run.index()
    }

    #[inline]
    pub fn length(self, instance: InstanceId) -> usize {
        self.first_length + instance.index()
    }

    #[inline]
    pub fn start(self, instance: InstanceId) -> usize {
        self.first_start + instance.index()
    }
}
