//! What tasks do: the task types, their validation, and the [`Runner`] of their attempts.
//!
//! A task in a workflow file has exactly one of the keys in [`Action::KEYS`], whose value is the
//! matching type, such as [`ShellTask`] or [`SqlTask`]. Beside it the task may have `params`
//! ([`Params`]) and `env` ([`Env`]). The project's loader reads those, builds an [`Action`], and
//! calls [`Action::validate`].

mod action;
mod attempt;
mod built_in;
mod database;
mod env;
mod keys;
mod log;
mod outputs;
mod preparation;
mod preview;
mod probe;
mod runner;
mod tasks;
mod template;
mod uses;
mod validation;

pub use action::Action;
pub use attempt::{Attempt, AttemptResult, LostRun, Outcome, Outputs, RunnerEvent, WaitProgress};
pub use built_in::run_built_in;
pub use database::{DatabaseInspector, InspectionError, MissingObject, SessionLost};
pub use env::{Env, EnvValue, Params};
pub use landfall_connections::Masker;
pub use landfall_connectors::SavedCheckpoints;
pub use landfall_connectors::yarn::ClusterLoad;
pub use landfall_runner::Usage;
pub use preview::{Column, Preview};
pub use probe::{Probe, ProbeQuery, Probes};
pub use runner::{Runner, RunnerError, RunnerEvents, RunnerSettings};
pub use tasks::binlog::BinlogTask;
pub use tasks::datax::DataxTask;
pub use tasks::email::EmailTask;
pub use tasks::hive::HiveTask;
pub use tasks::http::HttpTask;
pub use tasks::mapreduce::MapReduceTask;
pub use tasks::python::PythonTask;
pub use tasks::shell::ShellTask;
pub use tasks::spark::SparkTask;
pub use tasks::sql::SqlTask;
pub use tasks::sync::{FULL_REFRESH, SyncTask};
pub use tasks::wait::WaitTask;
pub use uses::{Access, ConnectionUse, PreparableStatement, Program, TableUse, TaskResources};
pub use validation::{Problem, ValidationContext};
