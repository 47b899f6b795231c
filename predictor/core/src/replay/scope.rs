//! Which runs a replayed input covers, and where they are in the history.

use landfall_model::time::Millis;

use crate::input::SimulationInput;

/// Which runs a forecast reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Runs that are unfinished, or that tick within this time.
    Horizon(Millis),
    /// Like `Horizon`. Without a project, also adds a run of each workflow that starts now.
    HorizonAndSyntheticRuns(Millis),
    /// The recorded runs that tick at this very moment.
    Tick,
}

/// A simulation input, and the positions of its instances in the history.
pub(crate) struct ReplayInput<'a> {
    pub input: SimulationInput<'a>,
    /// By instance of the input.
    pub recorded: Vec<Option<u32>>,
}

/// The key of a run that the history does not have.
pub const UNRECORDED: u64 = u64::MAX;
