//! The keys under `sources` and `openlineage`.

use std::collections::BTreeMap;

use landfall_connections::SecretSource;
use schemars::JsonSchema;
use serde::Deserialize;

use super::task::SlaKeys;
use super::values::{Cron, Name, Slots, Span, Whole, Zone};

/// Another scheduler. Without `airflow`, it pushes its runs to the API.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Source")]
pub struct SourceKeys {
    pub airflow: Option<AirflowKeys>,
    /// How long it may send no updates before an alert: 5m for Airflow, no limit for
    /// `openlineage`, and otherwise 1h.
    pub stale_after: Option<Span>,
    /// Its workflows that have an owner or an SLA, or that a task of the project needs.
    pub workflows: BTreeMap<String, ObservedWorkflowKeys>,
}

/// An Airflow 2.6 or later, which is read through its REST API.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Airflow")]
pub struct AirflowKeys {
    /// The address of its web pages, such as `http://airflow:8080`.
    pub url: String,
    /// A user who may read.
    pub user: Option<String>,
    pub password: Option<SecretSource>,
    /// A bearer token, in place of `user` and `password`.
    pub token: Option<SecretSource>,
    /// A session cookie, in place of any other login: `NAME=VALUE`, or just the value of `session`.
    pub cookie: Option<SecretSource>,
    /// How often to poll it for changes: 10s by default.
    pub poll: Option<Span>,
    /// How many past runs of each DAG are read at first: 30 by default.
    pub history: Option<Whole<1, 100>>,
    /// Airflow's `[core] parallelism`, times the number of its schedulers: 32 by default.
    pub parallelism: Option<Slots>,
    /// The DAGs to observe, where `*` stands for any text: by default all.
    #[serde(default)]
    pub dags: Vec<String>,
}

/// Settings for a workflow that another scheduler runs.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "ObservedWorkflow")]
pub struct ObservedWorkflowKeys {
    /// The team or person responsible for it.
    pub owner: Option<Name>,
    /// The schedule, if its scheduler does not report one.
    pub schedule: Option<Cron>,
    /// The time zone of its schedule and deadlines, if its scheduler does not report one.
    pub timezone: Option<Zone>,
    pub tasks: BTreeMap<String, ObservedTaskKeys>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "ObservedTask")]
pub struct ObservedTaskKeys {
    /// The team or person responsible for the task: by default the workflow's owner.
    pub owner: Option<Name>,
    pub sla: Option<SlaKeys>,
    /// Tables that it reads, besides those that its scheduler reports.
    pub reads: Vec<String>,
    /// Tables that it writes, besides those that its scheduler reports.
    pub writes: Vec<String>,
}

/// A server, such as Marquez, that takes OpenLineage events about Landfall's own runs.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "OpenLineage")]
pub struct OpenLineageKeys {
    /// Such as `http://marquez:5000`. Without a path, events go to `/api/v1/lineage`.
    pub url: String,
    /// Sent as a bearer token.
    pub api_key: Option<SecretSource>,
    /// The namespace of the jobs: `landfall` by default.
    pub namespace: Option<String>,
}
