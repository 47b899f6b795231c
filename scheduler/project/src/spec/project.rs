//! The keys of `landfall.yaml`.

use std::collections::BTreeMap;

use landfall_connections::{Connection, Endpoint};
use landfall_scheduler::workflow::Prioritize;
use schemars::JsonSchema;
use serde::Deserialize;

use super::alerting::{Alerting, Owner};
use super::source::{OpenLineageKeys, SourceKeys};
use super::task::{SlaKeys, TaskDefaults};
use super::values::{DayOfWeek, Days, Queue, Slots, Zone};
use super::{FromTree, PrioritizeWord};
use crate::{Limits, Monitoring, Retention};

/// A Landfall project's `landfall.yaml`. Every key is optional.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "Landfall project")]
pub struct ProjectFile {
    /// The zone of schedules and deadlines, by its IANA name: UTC by default.
    pub timezone: Option<Zone>,
    /// How ready tasks are ordered when they compete for slots: `forecast` by default.
    #[schemars(with = "Option<PrioritizeWord>", skip_serializing)]
    pub prioritize: Prioritize,
    /// How many slots each pool has. A pool limits the use of something shared.
    pub pools: BTreeMap<String, Slots>,
    /// Things on which running tasks slow each other down, by name. Landfall also learns them.
    pub shared_resources: BTreeMap<String, SharedResourceKeys>,
    /// The queue of each task type, for tasks that name none, such as `{spark: memory, sync: cpu}`.
    pub default_queues: BTreeMap<String, Queue>,
    /// Systems that tasks use, by name.
    #[schemars(skip_serializing)]
    pub connections: BTreeMap<String, Connection>,
    /// What `landfall test` uses in place of each connection.
    #[schemars(skip_serializing)]
    pub test_connections: BTreeMap<String, Endpoint>,
    /// Holidays and make-up workdays, by the name that workflows give as `calendar`.
    pub calendars: BTreeMap<String, Calendar>,
    /// Values for `${{ vars.NAME }}`, in every file.
    #[serde(rename = "vars")]
    _vars: Option<FromTree<BTreeMap<String, serde_json::Value>>>,
    /// Settings for every task, unless it or its workflow gives its own.
    #[serde(rename = "defaults")]
    _defaults: Option<FromTree<TaskDefaults>>,
    /// Settings for each owner, by name.
    pub owners: BTreeMap<String, Owner>,
    /// Settings for tables, by name or as `connection:name`.
    pub tables: BTreeMap<String, TableKeys>,
    /// Other schedulers, by name, whose workflows Landfall forecasts and never runs.
    pub sources: BTreeMap<String, SourceKeys>,
    pub openlineage: Option<OpenLineageKeys>,
    pub retention: Retention,
    pub limits: Limits,
    pub alerting: Alerting,
    pub monitoring: Monitoring,
}

/// Something on which running tasks slow each other down, such as a cluster.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SharedResourceKeys {
    /// The pools whose tasks run on it.
    pub pools: Vec<String>,
    /// The connections whose tasks run on it.
    pub connections: Vec<String>,
    /// The queues whose tasks run on it.
    pub queues: Vec<Queue>,
    /// How many tasks it runs at full speed. Twice as many each take twice as long. By default,
    /// this is learned from the history.
    pub capacity: Option<Slots>,
}

/// Settings for a table. The task that writes it gets its SLA, even if another scheduler runs it.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Table")]
pub struct TableKeys {
    pub sla: Option<SlaKeys>,
}

/// Which days are workdays.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Calendar {
    /// The days of the week that are not worked: Saturday and Sunday by default.
    pub weekend: Option<Vec<DayOfWeek>>,
    /// Dates that are not worked, or ranges such as `2026-10-01..2026-10-07`.
    pub holidays: Vec<Days>,
    /// Dates that are worked although they fall on a weekend.
    pub make_up_days: Vec<Days>,
}
