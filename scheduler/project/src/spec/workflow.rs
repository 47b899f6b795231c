//! The keys of a workflow file.

use std::collections::BTreeMap;

use landfall_scheduler::workflow::CatchUp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::subscription::On;
use super::task::{TaskDefaults, WholeTask};
use super::values::{Cron, Day, Name, Whole, Zone};
use super::{CatchUpWord, FromTree};

/// A Landfall workflow: a schedule and its tasks.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Landfall workflow", extend("required" = ["tasks"]))]
pub struct WorkflowFile {
    /// Unique in the project: by default the file's name without `.yaml`.
    pub name: Option<Name>,
    /// What the workflow is for.
    pub description: Option<String>,
    /// The team or person responsible for it.
    pub owner: Option<Name>,
    /// When it runs: crontab (5 fields), Quartz (6 or 7) or `@daily`.
    pub schedule: Option<Cron>,
    /// The events that start it: a written table, a workflow's end, a file or a webhook.
    #[serde(rename = "on")]
    _on: Option<FromTree<On>>,
    /// A calendar in `landfall.yaml`. The schedule then fires only on its workdays.
    pub calendar: Option<String>,
    /// With `calendar`, fires only on this workday of the month: 1 is the first, -1 the last.
    pub workday: Option<Whole<-31, 31>>,
    /// The zone of the schedule and deadlines: by default the project's.
    pub timezone: Option<Zone>,
    /// The first date on which it ticks: by default from its first publication.
    pub start: Option<Day>,
    /// The last date on which it ticks.
    pub end: Option<Day>,
    /// Days from a tick's date to its business date, if it fires at most daily: -1 by default.
    pub ds_offset: Option<Whole<-3660, 3660>>,
    /// How many runs may be active at once: by default any number.
    pub max_active_runs: Option<Whole<1, 1_000_000>>,
    /// Which ticks missed in an outage or a pause are run afterwards: `latest` by default.
    #[schemars(with = "Option<CatchUpWord>")]
    pub catch_up: Option<CatchUp>,
    /// Earlier names of this workflow, whose history it keeps.
    #[serde(default)]
    pub renamed_from: Vec<Name>,
    /// Values for `${{ vars.NAME }}`. They override the project's.
    #[serde(rename = "vars")]
    _vars: Option<FromTree<BTreeMap<String, serde_json::Value>>>,
    /// Default settings for each task. They override the project's.
    #[serde(rename = "defaults")]
    _defaults: Option<FromTree<TaskDefaults>>,
    /// The tasks, by name.
    #[serde(rename = "tasks")]
    _tasks: Option<FromTree<BTreeMap<String, WholeTask>>>,
}
