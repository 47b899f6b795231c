//! The running scheduler: the leader's loop, workers, and releases.
//!
//! [`Service::start`] starts it, and gives an [`Engine`], the handle that all else uses. A
//! [`Command`] changes things. Records are read from [`Engine::store`], and live state from a
//! [`Snapshot`].

mod advice;
mod clock;
mod coming_ticks;
mod command;
mod engine;
mod error;
pub mod features;
mod health;
mod heap;
mod host;
mod leader;
mod notice;
pub mod observed;
mod operations;
mod queries;
mod releases;
mod reply;
mod roster;
mod service;
mod settings;
mod snapshot;
mod supervisor;
mod why;
mod worker;

pub use advice::{missing_runs_command, passed_over_command};
pub use clock::now;
pub use coming_ticks::ComingTicks;
pub use command::{
    Actor, Backfill, Clear, Command, Existing, Mark, Owners, Publication, ReleaseChoice, Runs,
    Trial, Trigger,
};
pub use engine::Engine;
pub use error::{EngineError, Refusal};
pub use health::{ALERT_LOOPS, Health, Pause, Role};
pub use heap::{give_back_large_blocks, giving_back_memory};
pub use host::host_name;
pub use notice::{AttemptNotice, Notice, Pulse};
pub use operations::release_digest;
pub use queries::{LogPage, SlotUse, Status, WorkflowStatus};
pub use releases::{LoadedRelease, SecretFiles, Unpacked};
pub use reply::{Affected, Effect, Published, Reply};
pub use roster::{Condition, WorkerStatus};
pub use service::Service;
pub use settings::{Mode, Settings, Slots, WorkerSettings};
pub use snapshot::{RecordedRun, Snapshot};
pub use supervisor::{LoopHealth, LoopState, Supervisor};
pub use why::{InstanceName, Why};
pub use worker::WorkerService;
