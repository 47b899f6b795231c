//! The running scheduler: the leader's loop, workers, and releases.
//!
//! [`Service::start`] starts it and provides the [`Engine`] handle. Send a [`Command`] to change
//! state. Read records from [`Engine::store`], and live state from a [`Snapshot`].

mod clock;
mod command;
mod engine;
mod error;
mod events;
pub mod features;
mod file_events;
mod health;
mod host;
mod latest_runs;
mod leader;
pub mod observed;
mod operations;
mod queries;
mod releases;
mod reply;
mod service;
mod settings;
mod skip_reasons;
mod snapshot;
mod staging;
mod suggested_commands;
mod supervisor;
mod upcoming_ticks;
mod why;
mod worker;
mod worker_status;

pub use clock::now;
pub use command::{
    Actor, Backfill, Clear, Command, Existing, Mark, Owners, PauseTerms, Publication,
    ReleaseChoice, Runs, TestRunSpec, Trigger,
};
pub use engine::Engine;
pub use error::{EngineError, Refusal};
pub use events::{AttemptEvent, ChangeCounters, EngineEvent, SkipEvent};
pub use health::{ALERT_LOOPS, Health, Pause, Role};
pub use host::host_name;
pub use latest_runs::latest_runs;
pub use operations::release_digest;
pub use queries::{LogPage, SlotUse, Status, WorkflowStatus};
pub use releases::{DbtParser, LoadedRelease, ReleaseFolders, SecretFiles};
pub use reply::{Affected, Effect, Published, Reply, Resumption, TriggerPreview};
pub use service::Service;
pub use settings::{Mode, Settings, Slots, WorkerSettings};
pub use snapshot::{RecordedRun, Snapshot, WorkflowPause};
pub use suggested_commands::{backfill_skipped_command, clear_command, missing_runs_command};
pub use supervisor::{LoopHealth, LoopState, Supervisor};
pub use upcoming_ticks::UpcomingTicks;
pub use why::{InstanceName, Why};
pub use worker::WorkerService;
pub use worker_status::{Condition, WorkerStatus};
