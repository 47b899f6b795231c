//! Loads and validates a project's files.
//!
//! [`Project::load`] reads a folder, and the same code reads a release's [`Sources`]. Loading never
//! reads the clock, so it is deterministic.

mod conflict_markers;
mod diagnostic;
mod folder;
mod listing;
mod load;
mod monitoring;
mod observed;
mod project;
pub mod releases;
mod report;
mod schema;
mod settings;
mod sources;
mod spec;
mod table_slas;
mod table_writers;
mod test_outputs;
mod yaml;

pub use conflict_markers::unresolved_conflicts;
pub use diagnostic::{Diagnostic, Diagnostics, Severity};
pub use listing::Listing;
pub use load::DbtRequest;
pub use load::meta::{parse_owner, parse_sla};
pub use monitoring::{Heartbeat, LogRule, Monitoring, Pattern};
pub use observed::{
    Airflow, AirflowLogin, LineageBackend, OPENLINEAGE, ObservedSource, ObservedTask,
    ObservedWorkflow,
};
pub use project::{BrokenFile, Project, TaskDetails, WorkflowDetails};
pub use schema::{project_schema, workflow_schema};
pub use settings::{Limits, Owner, Retention, Settings};
pub use sources::{SourceError, SourceFile, Sources};
pub use spec::values::{
    BadValue, parse_date, parse_duration, parse_name, parse_schedule, parse_zone,
};
pub use table_slas::TableSlas;
pub use test_outputs::typed_outputs;
