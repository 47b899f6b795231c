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
use crate::validation::Validator;

/// The process that carries out an attempt.
#[derive(Default)]
pub(crate) struct ProcessSpec {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub env: Vec<(String, String)>,
    pub input: Vec<u8>,
    /// Whether the process is this program, which writes a report in place of outputs.
    pub is_built_in: bool,
}

pub(crate) trait TaskType {
    /// Reports every problem that can be found before the task runs, and records in
    /// `validator.uses` the tables, programs and files that it needs.
    fn validate(&self, validator: &mut Validator<'_>);

    /// Fills in the templates. An error says why the attempt cannot start.
    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String>;

    fn connections(&self) -> Vec<&str> {
        Vec::new()
    }

    fn is_unsafe_to_rerun(&self) -> bool {
        false
    }

    fn as_task(&self) -> &dyn TaskType
    where
        Self: Sized,
    {
        self
    }
}
