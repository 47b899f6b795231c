//! A job's work on other machines.

use crate::database::Sessions;
use crate::yarn::YarnApplications;

/// Tracks remote work, which outlives its client, so that it can be cancelled with the job.
#[derive(Default)]
pub struct JobContext {
    pub sessions: Sessions,
    pub applications: YarnApplications,
}

pub(crate) fn random() -> u32 {
    getrandom::u32().expect("the system has random numbers")
}
