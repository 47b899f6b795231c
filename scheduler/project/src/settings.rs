//! The keys of `landfall.yaml` that concern the service and not the schedule.

use std::collections::BTreeMap;
use std::sync::Arc;

use landfall_alerting::Config;
use landfall_model::time::Millis;
use landfall_scheduler::calendar::WorkCalendar;
use landfall_scheduler::workflow::SharedResource;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::spec::values::{Size, Span, byte_count, positive_length};
use crate::{LineageBackend, Monitoring, ObservedSource, TableSlas};

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    pub owners: BTreeMap<String, Owner>,
    pub retention: Retention,
    pub limits: Limits,
    /// Includes the owners' contacts.
    pub alerting: Arc<Config>,
    /// Sorted by name.
    pub calendars: Vec<Arc<WorkCalendar>>,
    /// Sorted by name.
    pub shared_resources: Vec<SharedResource>,
    pub table_slas: TableSlas,
    pub monitoring: Monitoring,
    /// Other schedulers, by name.
    pub sources: BTreeMap<String, ObservedSource>,
    pub openlineage: Option<LineageBackend>,
}

/// A team or person that workflows and tasks name as their `owner`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Owner {
    /// The system user that this owner's tasks run as.
    pub run_as: Option<String>,
}

/// How long the service keeps what it records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Retention {
    /// Runs and their attempts: 400d by default.
    #[serde(deserialize_with = "positive_length")]
    #[schemars(with = "Span", skip_serializing)]
    pub history: Millis,
    /// Attempt logs: 30d by default.
    #[serde(deserialize_with = "positive_length")]
    #[schemars(with = "Span", skip_serializing)]
    pub logs: Millis,
    /// Past forecasts, kept to be scored: 30d by default.
    #[serde(deserialize_with = "positive_length")]
    #[schemars(with = "Span", skip_serializing)]
    pub forecasts: Millis,
    /// Resolved alerts, ended silences and the delivery log: 90d by default.
    #[serde(deserialize_with = "positive_length")]
    #[schemars(with = "Span", skip_serializing)]
    pub alerts: Millis,
}

/// Limits on what one attempt may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// The maximum size of one attempt's log: 16MiB by default.
    #[serde(deserialize_with = "byte_count")]
    #[schemars(with = "Size", skip_serializing)]
    pub log_size: u64,
}

impl Settings {
    /// The system user for a task of this owner, if one is set.
    pub fn run_as(&self, owner: Option<&str>) -> Option<&str> {
        self.owners.get(owner?)?.run_as.as_deref()
    }
}

impl Default for Retention {
    fn default() -> Self {
        let [history, logs, forecasts, alerts] = [400, 30, 30, 90].map(Millis::days);
        Self { history, logs, forecasts, alerts }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self { log_size: 16 << 20 }
    }
}
