//! The spawner: one small process per worker, which starts tasks, measures them and ends them.
//!
//! A worker writes requests to its stdin and reads events from its stdout.
//! When stdin closes or the worker's lease expires, every task is killed. If the spawner is killed
//! too, the next one in the same folder kills the survivors before it reports `Ready`. Linux only.

mod isolation;
mod journal;
mod launch;
mod processes;
mod resident_memory;
mod server;
mod task;

pub use self::server::serve;
