//! Task definitions: types, templates, SQL, and the process that each attempt needs.
//!
//! A task in a workflow file has exactly one of the keys in [`Action::KEYS`]. The project's loader
//! builds an [`Action`] from it, and calls [`Action::validate`]. A worker calls [`Attempt::prepare`].
//! Nothing here starts a process or opens a connection.

mod attempt;
mod check;
mod checkpoints;
mod condition;
mod env;
mod items;
mod keys;
mod names;
mod preparation;
mod preview;
mod probe;
mod problem;
mod process;
mod result;
pub mod sql;
mod task_type;
pub mod tasks;
mod template;
pub mod transfer;
mod uses;
mod validation;

pub use attempt::Attempt;
pub use check::Check;
pub use checkpoints::{SavedCheckpoints, digest, json};
pub use condition::{ConditionScope, is_decided_by_date, validate_condition};
pub use env::{Env, EnvValue, Params};
pub use items::{
    ITEM, ItemValue, TEST_ITEM_ERROR, gather_outputs, item_text, list_expression, validate_list,
};
pub use landfall_connections::Masker;
pub use names::{did_you_mean, is_identifier};
pub use preparation::LostRun;
pub use preview::{Preview, PreviewColumn, escape_formula};
pub use probe::{Probe, ProbeQuery, Probes};
pub use problem::{Place, Position, Problem};
pub use process::{
    MAX_ARGUMENT_BYTES, ProcessSpec, SECRET_VARIABLES, SHARED_SOCKET, SharedProcess, THIS_PROGRAM,
};
pub use result::{
    Artifacts, AttemptResult, JobReport, MAX_ARTIFACT_BYTES, MAX_OUTPUT_BYTES, Outputs, Usage,
    WaitProgress,
};
pub use sql::{Access, TableUse};
pub use tasks::Action;
pub use tasks::shell::ShellTask;
pub use tasks::sql::SqlTask;
pub use tasks::sync::FULL_REFRESH;
pub use uses::{ConnectionUse, PreparableStatement, Program, TaskResources};
pub use validation::ValidationContext;
