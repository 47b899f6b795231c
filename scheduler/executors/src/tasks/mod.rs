//! The task types, one file each.

pub mod binlog;
pub mod datax;
pub mod email;
pub mod hive;
pub mod http;
pub mod mapreduce;
pub mod program;
pub mod python;
pub mod shell;
pub mod spark;
mod spark_placement;
pub mod sql;
pub mod sync;
pub mod wait;

use std::ffi::OsString;

use crate::preparation::Preparation;
use crate::validation::Review;

/// The process that carries out an attempt.
#[derive(Default)]
pub(crate) struct Process {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub env: Vec<(String, String)>,
    pub input: Vec<u8>,
    /// It is this program, which leaves a report where other tasks leave their outputs.
    pub is_built_in: bool,
}

pub(crate) trait TaskType {
    /// Reports whatever can be known to be wrong before the task runs, and notes in
    /// `review.uses` the tables, programs and files that it cannot do without.
    fn review(&self, review: &mut Review<'_>);

    /// Fills in the templates. An error says why the attempt cannot start.
    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<Process, String>;

    fn connections(&self) -> Vec<&str> {
        Vec::new()
    }

    fn is_of_its_day(&self) -> bool {
        false
    }

    fn as_task(&self) -> &dyn TaskType
    where
        Self: Sized,
    {
        self
    }
}
