//! What all samples of one simulation share.

use landfall_model::time::Moment;
use landfall_scheduler::dispatch::Dispatcher;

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
}

impl Setup<'_> {
    /// The length of a sample's row: each instance's start and end, each run's end and, if lengths
    /// depend on the night, the length of each instance's successful attempt.
    pub fn width(&self) -> usize {
        let instances = self.dispatcher.plan().instance_count();
        self.first_length() + if self.tables.has_dependent_lengths() { instances } else { 0 }
    }

    pub fn first_length(&self) -> usize {
        let plan = self.dispatcher.plan();
        2 * plan.instance_count() + plan.runs().len()
    }
}
