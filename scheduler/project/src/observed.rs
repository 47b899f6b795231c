//! Other schedulers, and what the project declares of their workflows.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use landfall_connections::SecretSource;
use landfall_model::table::Lineage;
use landfall_model::time::Millis;
use landfall_scheduler::calendar::Schedule;
use landfall_scheduler::workflow::Sla;

/// The source of the jobs that send OpenLineage events. It need not be declared.
pub const OPENLINEAGE: &str = "openlineage";

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ObservedSource {
    /// `None` for a source that pushes its runs to the API.
    pub airflow: Option<Airflow>,
    pub stale_after: Millis,
    pub workflows: BTreeMap<String, ObservedWorkflow>,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Airflow {
    /// Without a final `/`.
    pub url: String,
    pub login: AirflowLogin,
    pub poll: Millis,
    /// How many past runs of each DAG are read.
    pub history: u32,
    pub parallelism: u32,
    /// Patterns, in which `*` stands for any text. Empty means every DAG.
    pub dags: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AirflowLogin {
    None,
    Password { user: String, password: SecretSource },
    Token(SecretSource),
    Cookie(SecretSource),
}

/// Settings that override what the source reports.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ObservedWorkflow {
    pub owner: Option<String>,
    pub schedule: Option<Schedule>,
    pub timezone: Option<TimeZone>,
    pub tasks: BTreeMap<String, ObservedTask>,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ObservedTask {
    pub owner: Option<String>,
    pub sla: Option<Sla>,
    pub lineage: Lineage,
}

/// Where Landfall sends OpenLineage events about its own runs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LineageBackend {
    /// With the endpoint's path.
    pub url: String,
    pub api_key: Option<SecretSource>,
    pub namespace: String,
}

impl ObservedSource {
    /// The settings of an undeclared [`OPENLINEAGE`]. Jobs are silent between their runs, however
    /// rare those are, so it never goes stale.
    pub fn openlineage() -> Self {
        Self { airflow: None, stale_after: Millis::days(36_525), workflows: BTreeMap::new() }
    }
}

impl AirflowLogin {
    pub fn secret(&self) -> Option<&SecretSource> {
        match self {
            Self::None => None,
            Self::Password { password: secret, .. }
            | Self::Token(secret)
            | Self::Cookie(secret) => Some(secret),
        }
    }
}
