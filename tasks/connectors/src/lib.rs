//! Clients for the stores that tasks work on, and the streaming copy between them.
//!
//! Every store has a reader that yields [`Row`]s and a writer that takes them. A [`Transfer`] joins
//! any two, and a [`Replication`] follows a MySQL table's binary log. All of it runs on one thread
//! of a task's own process, and what it prints is the task's log.

mod binlog;
mod connectivity;
mod context;
pub mod database;
mod elasticsearch;
pub mod files;
mod hbase;
pub mod hive;
mod incremental;
mod row;
mod target;
mod transfer;
pub mod web;
pub mod yarn;

pub use binlog::{Replication, ServerVariables};
pub use connectivity::{Refusal, check_connectivity};
pub use context::{JobContext, SavedCheckpoints};
pub use incremental::IncrementalSettings;
pub use row::{Cell, Column, ColumnType, Row, ValueOrigin};
pub use target::Target;
pub use transfer::{
    BadRow, Hooks, JobIdentity, JobSummary, Mode, Sink, Source, Transfer, TransferLimits,
    shard_names,
};

/// The error is the failure reason that the attempt reports.
pub type Result<T, E = String> = std::result::Result<T, E>;
