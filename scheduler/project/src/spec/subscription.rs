//! The keys of a workflow's `on`.

use landfall_connections::SecretSource;
use schemars::JsonSchema;
use serde::Deserialize;

use super::RunEndWord;
use super::values::{Delay, Name, Span, TableName};

/// The events that start a run. Each event of any of these sources starts one.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct On {
    /// Tables. A run starts when a task that writes one succeeds.
    #[serde(default)]
    pub table: Vec<TableName>,
    /// With `table`: the connection that holds it, if several have a table of that name.
    pub connection: Option<String>,
    /// Other workflows. A run starts when a run of one ends.
    #[serde(default)]
    pub workflow: Vec<Name>,
    /// With `workflow`: the states that count, by default `success`.
    #[schemars(with = "Vec<RunEndWord>")]
    #[serde(default)]
    pub ends: Vec<RunEnd>,
    /// Paths on the scheduler's machine, which may have `*`, `?` and `**`.
    #[serde(default)]
    pub file: Vec<String>,
    /// With `file`: how long a file must stay unchanged to count as complete, by default `10s`.
    pub stable_for: Option<Delay>,
    /// A run starts at each signed call of `POST /api/v1/hooks/workflows/NAME`.
    pub webhook: Option<OnWebhook>,
    /// Gathers a burst of events into one run.
    pub gather: Option<OnGather>,
    /// Whether a backfill's tables and ends count. By default they do, unless a task has `rerun: confirm` or `never`.
    pub backfills: Option<bool>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunEnd {
    Success,
    Failed,
    Cancelled,
}

/// A webhook whose calls are signed as in Standard Webhooks.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OnWebhook {
    /// The key of each call's HMAC-SHA256 signature.
    pub secret: SecretSource,
}

/// How a burst of events becomes one run.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OnGather {
    /// The run starts when no event has come for this long.
    pub quiet: Span,
    /// It starts at the latest this long after its first event: by default ten times `quiet`.
    pub at_most: Option<Span>,
}
