//! Prints the `progress=` lines from which the forecast learns how far a job is.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// With [`MIN_STEP`], this keeps a job's log to at most 50 such lines.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MIN_STEP: f64 = 0.02;

pub struct ProgressPrinter {
    /// The time and share of the last line, or else the job's start and zero.
    last: Cell<(Instant, f64)>,
}

impl Default for ProgressPrinter {
    fn default() -> Self {
        Self { last: Cell::new((Instant::now(), 0.0)) }
    }
}

impl ProgressPrinter {
    /// Prints the share of the work that is done, if it has moved. A share of 1 or more is left
    /// out: a job that still runs then had more work than was expected.
    pub fn report(&self, share: f64) {
        let (printed_at, printed) = self.last.get();
        if share < 1.0
            && (share - printed).abs() >= MIN_STEP
            && printed_at.elapsed() >= MIN_INTERVAL
        {
            println!("progress={share:.3}");
            self.last.set((Instant::now(), share));
        }
    }
}
