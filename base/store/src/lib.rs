//! Landfall's records, in SQLite or PostgreSQL.
//!
//! Each file holds the records of one subject, and the SQL that reads and writes them. The leader
//! writes only through [`Store::commit`], which checks its epoch. A new table needs a migration in
//! both folders of `migrations/`, and a file here that uses `record!` and `sql!`.

#[macro_use]
mod statement;
#[macro_use]
mod field;

mod alerts;
mod assignments;
mod attempts;
mod audit;
mod backfills;
mod changes;
mod checkpoints;
mod cleanups;
mod counts;
mod database;
mod deliveries;
mod dry_runs;
mod error;
mod events;
mod failures;
mod forecast_outcomes;
mod forecasts;
mod history;
mod idempotency;
mod inbox;
mod incidents;
mod instances;
mod keys;
mod leader_reports;
mod lease;
mod location;
mod log_findings;
mod logs;
mod matching;
mod migrations;
mod notify;
mod observed;
mod openlineage;
mod outcomes;
mod overview;
mod peaks;
mod preflight;
mod probe;
mod provider_users;
mod releases;
mod renames;
mod rerun_edges;
mod retention;
mod runs;
mod silences;
mod test_inputs;
mod tokens;
mod training_rows;
mod transfer;
mod users;
mod volumes;
mod workers;
mod workflows;

pub use alerts::{Acknowledgement, AlertChanges, AlertRecord};
pub use assignments::AssignedAttempt;
pub use attempts::{Attempt, AttemptEnd, Outputs, Stop};
pub use audit::{AuditEntry, AuditFilter};
pub use backfills::{Backfill, BackfillUndo, EarlierRun};
pub use changes::Change;
pub use checkpoints::TaskCheckpoint;
pub use cleanups::Cleanup;
pub use counts::{CauseCounts, SlaCounts};
pub use database::Store;
pub use deliveries::{DeliveryFilter, DeliveryRecord, DeliveryStatus, DeliveryTryRecord};
pub use dry_runs::DryRun;
pub use error::{Result, StoreError};
pub use events::{PendingEvent, SeenEvent};
pub use failures::{FailedInstance, SkippedTicks, SlaMiss, WorkerLosses};
pub use forecast_outcomes::{ForecastedOutcome, Landing};
pub use forecasts::StoredForecast;
pub use history::PastAttempt;
pub use idempotency::KeyedRequest;
pub use inbox::QueuedCommand;
pub use incidents::{FinishedInstance, HeldUp, Incident, IncidentFilter, IncidentKind, Repair};
pub use instances::{Instance, InstanceFilter, InstanceProgress, Intervention};
pub use keys::{
    AttemptKey, AuditKey, BackfillKey, CommandKey, IncidentKey, ReleaseKey, RunKey, SilenceKey,
};
pub use lease::{LastKeys, Lease, Term};
pub use location::{ExclusiveLock, Location, private_folder};
pub use log_findings::{Diagnosis, LogMatch, LogMatchDetail, LogSource};
pub use logs::{LogChunk, LogPart};
pub use notify::{NotifyListener, NotifyTopic};
pub use observed::{ObservedRun, SourceRecord};
pub use openlineage::{JobRunRecord, QueuedEvent};
pub use outcomes::{OutcomeFilter, SlaOutcome};
pub use overview::OpenFailure;
pub use peaks::MemoryPeak;
pub use probe::DatabaseProbe;
pub use provider_users::UserCheck;
pub use releases::{Release, ReleaseFile, ReleaseProblem, digest};
pub use renames::Rename;
pub use rerun_edges::RerunEdge;
pub use retention::Cutoffs;
pub use runs::{Origin, Run, RunFilter, RunParams};
pub use silences::SilenceRecord;
pub use test_inputs::{TestInputs, UpstreamOutputs};
pub use tokens::{Token, TokenKind};
pub use training_rows::TrainingRow;
pub use users::{LoginFailure, Provider, User, UserChange};
pub use volumes::{CountedAttempt, RunsNear, VolumeAnomaly, VolumeAnomalyDetail};
pub use workers::{HostUsage, Session, WorkerRecord, WorkerState};
pub use workflows::{Boost, WorkflowState};
