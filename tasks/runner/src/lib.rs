//! The spawner: one small process per worker, which starts tasks, measures them and ends them.
//!
//! A worker writes [`SpawnerRequest`]s to its stdin and reads [`SpawnerEvent`]s from its stdout.
//! When stdin closes or the worker's lease expires, every task is killed. If the spawner is killed
//! too, the next one in the same folder kills the survivors before it reports `Ready`. Linux only.

mod account;
mod isolation;
mod journal;
mod launch;
mod processes;
mod protocol;
mod server;
mod task;

pub use account::{Account, AccountError};
pub use protocol::{
    Deadline, FrameDecoder, Launch, ProcessOutcome, SpawnerEvent, SpawnerRequest, Usage, encode,
};
pub use server::{NO_ISOLATION, SpawnerError, serve};
