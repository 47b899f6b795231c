//! Runs attempts as processes, and turns what they write into logs and results.
//!
//! A worker holds a [`Runner`], which starts a spawner process. That process runs [`serve`].

mod account;
mod client;
mod driver;
mod environment;
mod error;
mod handle;
mod live;
mod log;
mod outputs;
mod protocol;
mod settings;
mod shared;
mod spawner;

pub use driver::RunnerEvent;
pub use error::{RunnerError, SpawnerError};
pub use handle::{Runner, RunnerEvents};
pub use outputs::{OutputFile, parse_outputs};
pub use settings::RunnerSettings;
pub use spawner::serve;
