//! Runs that events start: which workflows an event concerns, when its run is due, and which such
//! runs are still to come.

mod expected;
mod queues;
mod subscribers;

pub use expected::{add_expected_runs, pending_run};
pub use queues::{Batch, EventQueues, tick_of_event};
pub use subscribers::{Subscribers, accepts};
