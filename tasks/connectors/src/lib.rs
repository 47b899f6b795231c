//! Executes built-in jobs, and inspects outside systems for preflight checks.
//!
//! Each system that holds rows is a `Connector` under `systems`, with a reader that yields [`Row`]s
//! and a writer that takes them. A job runs on one thread of its task's own process, and what it
//! prints is the task's log.

mod binlog;
mod connectivity;
mod connector;
mod context;
pub mod database;
mod dbt;
mod incremental;
mod inspection;
mod jobs;
mod kubernetes;
mod pipeline;
mod progress;
mod row;
mod systems;
mod transfer;
mod web;
mod yarn;

pub use connectivity::InspectionError;
pub use context::JobContext;
pub use inspection::{DatabaseInspector, MissingObject, SessionLost};
pub use jobs::run_built_in;
pub use pipeline::{BadRow, JobSummary};
pub use row::{Cell, Column, ColumnType, Row, ValueOrigin};
pub use systems::database_of;
pub use transfer::{Hooks, copy_rows};
pub use yarn::ClusterLoad;

/// The error is the failure reason that the attempt reports.
pub type Result<T, E = String> = std::result::Result<T, E>;

/// The return type of async methods on trait objects.
pub(crate) type JobFuture<'a, T> = futures_util::future::LocalBoxFuture<'a, Result<T>>;
