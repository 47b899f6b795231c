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
mod bell;
mod bulletins;
mod changes;
mod database;
mod deliveries;
mod dry_runs;
mod error;
mod findings;
mod forecasts;
mod hindsight;
mod history;
mod idempotency;
mod inbox;
mod instances;
mod lease;
mod lessons;
mod location;
mod logs;
mod marks;
mod migrations;
mod observed;
mod outcomes;
mod peaks;
mod preflight;
mod probe;
mod releases;
mod renames;
mod rerun_edges;
mod retention;
mod runs;
mod silences;
mod tallies;
mod tokens;
mod transfer;
mod troubles;
mod users;
mod workers;
mod workflows;

pub use alerts::{Acknowledgement, AlertChanges, AlertRecord};
pub use assignments::Errand;
pub use attempts::{Attempt, AttemptEnd, AttemptKey, AttemptStatus, Outputs, Stop};
pub use audit::{AuditEntry, AuditFilter, AuditKey};
pub use backfills::{Backfill, BackfillKey, BackfillUndo, EarlierRun};
pub use bell::{Bell, News};
pub use changes::Change;
pub use database::Store;
pub use deliveries::{DeliveryFilter, DeliveryRecord, DeliveryStatus, TryRecord};
pub use dry_runs::DryRun;
pub use error::{Result, StoreError};
pub use findings::{Diagnosis, LogMatch, LogSource, Sighting};
pub use forecasts::KeptForecast;
pub use hindsight::{ForeseenOutcome, Landing};
pub use history::{PastAttempt, PastStatus};
pub use idempotency::KeyedRequest;
pub use inbox::{Letter, LetterKey};
pub use instances::{Instance, InstanceFilter, InstanceState, Standing};
pub use lease::{LastKeys, Lease, Term};
pub use lessons::Lesson;
pub use location::{Location, SoleUse, private_folder};
pub use logs::{LogChunk, LogPart};
pub use marks::Mark;
pub use observed::{ObservedRun, SourceRecord};
pub use outcomes::{OutcomeFilter, SlaOutcome};
pub use peaks::Peak;
pub use probe::DatabaseProbe;
pub use releases::{Release, ReleaseFile, ReleaseKey, ReleaseProblem, digest};
pub use renames::Rename;
pub use rerun_edges::RerunEdge;
pub use retention::Cutoffs;
pub use runs::{Origin, Run, RunFilter, RunKey, RunParams, RunState};
pub use silences::{SilenceKey, SilenceRecord};
pub use tallies::SlaTally;
pub use tokens::{Token, TokenKind};
pub use troubles::{Loss, Miss, PassedOver, Setback};
pub use users::{LoginFailure, User, UserChange};
pub use workers::{HostUsage, Session, WorkerRecord, WorkerState};
pub use workflows::{Boost, WorkflowState};
