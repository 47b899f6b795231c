//! Looks back at recorded nights: which SLAs were missed and why, which change would have saved
//! them, and which deadlines would hold.

mod attribution;
mod build;
mod cause;
mod changes;
mod items;
mod nights;
mod outcomes;
mod promises;
mod recording;
mod report;
mod rerun;
mod retrospective;
mod usual;

pub use cause::{CauseKind, Charge, MissCause};
pub use changes::{Improvement, Improvements, Saving};
pub use outcomes::{StoredOutcome, StoredRecords};
pub use promises::{Drift, Promise};
pub use recording::Recording;
pub use report::{CauseRecord, OwnerRecord, Period, Review, Week};
pub use retrospective::{PastForecast, PastStep, PastTarget, Rescue, Retrospective, TimeSpent};
