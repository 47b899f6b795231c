//! The dispatcher's inputs and decisions.

use landfall_model::state::{InstanceState, RunState};
use landfall_model::time::Moment;

use crate::plan::{InstanceId, RunId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// A run's scheduled time has been reached.
    Ticked(RunId),
    /// Evaluate an instance's condition, give the result to [`Dispatcher::answer`], and decide
    /// again. Nothing starts before that, so that the instance competes for the free slots.
    Evaluate(InstanceId),
    /// Start an attempt. It holds its slots until [`Dispatcher::ended`] is called.
    Start(InstanceId),
    /// Only in a simulation: start the work that [`Dispatcher::enqueue_unplanned`] put in line. It
    /// holds its slots until [`Dispatcher::unplanned_ended`] is called.
    StartUnplanned(InstanceId),
    /// Kill an attempt that is past its timeout, then report it as failed.
    TimedOut(InstanceId),
    /// An instance will not run: it is skipped or blocked by how its upstream ended, or by a branch.
    Settled(InstanceId, InstanceState),
    /// A run's last instance has ended. The run has succeeded, failed or been cancelled.
    RunEnded(RunId, RunState),
}

/// What happens to an instance after its attempt ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextStep {
    End(InstanceState),
    /// Run again after the retry delay, or fail if no retry is left.
    Retry,
    /// Release the slots and run again later, without using a retry.
    Defer {
        until: Moment,
    },
}

/// The facts about an instance from which a dispatcher is restored. All else is derived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Waiting {
        failures: u16,
        /// The end of a retry's delay or of a deferral.
        not_before: Option<Moment>,
    },
    Running {
        failures: u16,
        since: Moment,
    },
    Ended {
        ending: InstanceState,
        at: Moment,
    },
}

impl Progress {
    /// An instance that has had no attempt.
    pub const FRESH: Self = Self::Waiting { failures: 0, not_before: None };
}
