//! Clients for the stores that tasks work on, and the streaming copy between them.
//!
//! Every store has a reader that yields [`Row`]s and a writer that takes them. A [`Transfer`] joins
//! any two, and a [`Replication`] follows a MySQL table's binary log. All of it runs on one thread
//! of a task's own process, and what it prints is the task's log.

mod binlog;
mod context;
pub mod database;
mod elasticsearch;
pub mod files;
mod hbase;
pub mod hive;
mod incremental;
mod reach;
mod row;
mod target;
mod transfer;
pub mod web;
pub mod yarn;

pub use binlog::{Replication, Variables};
pub use context::{Context, Memory};
pub use incremental::Incremental;
pub use reach::{Refusal, reach};
pub use row::{Cell, Column, Fill, Row, Type};
pub use target::Target;
pub use transfer::{
    BadRow, Hooks, Identity, Limits, Mode, Sink, Source, Summary, Transfer, shard_names,
};

/// An error is the reason that its attempt gives for failing.
pub type Result<T, E = String> = std::result::Result<T, E>;
