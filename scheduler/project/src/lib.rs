//! Reads a project's files, reports all that is wrong with them, and gives its definitions.
//!
//! [`Project::load`] reads a folder. A release is kept as [`Sources`], and read by the same code.
//! Loading never reads the clock, so what loaded once loads the same way later.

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
mod yaml;

pub use diagnostic::{Diagnostic, Diagnostics, Severity};
pub use listing::Listing;
pub use monitoring::{Heartbeat, LogRule, Monitoring, Pattern};
pub use observed::{Airflow, AirflowLogin, ObservedSource, ObservedTask, ObservedWorkflow};
pub use project::{BrokenFile, Project, TaskDetails, WorkflowDetails};
pub use schema::{project_schema, workflow_schema};
pub use settings::{Limits, Owner, Retention, Settings};
pub use sources::{SourceError, SourceFile, Sources};
pub use spec::values::{
    BadValue, parse_date, parse_duration, parse_name, parse_schedule, parse_zone,
};
