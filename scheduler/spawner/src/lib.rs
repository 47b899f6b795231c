//! The spawner: one small process per worker, which starts tasks, measures them and ends them.
//!
//! A worker writes [`Order`]s to its standard input and reads [`Report`]s from its standard output.
//! When that input closes, or the worker's lease runs out, every task is killed. If the spawner is
//! killed too, the next one in the same folder ends the survivors before it reports `Ready`.
//! It needs Linux.

mod account;
mod isolation;
mod journal;
mod launch;
mod processes;
mod protocol;
mod server;
mod task;

pub use account::{Account, AccountError};
pub use protocol::{Deadline, Ending, Frames, Launch, Order, Report, Usage, encode};
pub use server::{NO_ISOLATION, SpawnerError, serve};
