//! How soon the next forecast is due. Each wait grows with what a forecast costs, so forecasting
//! takes a bounded share of the machine at any size.

use std::time::Duration;

/// What has happened since the last forecast, in order of increasing urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RefreshTrigger {
    /// Nothing has changed, and no attempt is running.
    None,
    /// An attempt is running, so the forecast changes as time passes.
    Running,
    Change,
    Failure,
}

/// Returns the wait between a forecast that `took` this long and the next.
pub fn refresh_interval(trigger: RefreshTrigger, took: Duration) -> Duration {
    let (multiplier, min_millis, max_millis) = match trigger {
        RefreshTrigger::None => (400, 60_000, 600_000),
        RefreshTrigger::Running => (20, 2_000, 60_000),
        RefreshTrigger::Change => (9, 500, 30_000),
        RefreshTrigger::Failure => (1, 100, 1_000),
    };
    (took * multiplier).clamp(Duration::from_millis(min_millis), Duration::from_millis(max_millis))
}
