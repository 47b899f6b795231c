//! The Monte Carlo simulation: many samples of one input on all cores, reduced to quantiles.

mod attempts;
mod draws;
mod end_event;
mod expected_runs;
mod fan_out;
mod offset;
mod results;
mod run_table;
mod running;
mod sample;
mod sampled_jobs;
mod samples;
mod setup;
mod shared_clocks;
mod tables;
mod unplanned_ticks;
mod unplanned_work;

use jiff::Timestamp;
use landfall_model::time::Moment;

pub use results::{SampleResult, SampleTimes, map_samples};
pub use samples::{Samples, Subject, Summary};
pub use setup::Setup;
pub use shared_clocks::SharedClocks;
pub use tables::{FailureProbabilities, Scenario, Tables};
pub use unplanned_work::UnplannedWork;

pub fn round_to_second(moment: Moment) -> Timestamp {
    Moment(moment.0.saturating_add(500).div_euclid(1000) * 1000).timestamp()
}
