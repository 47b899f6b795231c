//! The keys of a task.

use std::borrow::Cow;
use std::collections::BTreeMap;

use landfall_scheduler::volume::OnVolumeAnomaly;
use landfall_scheduler::workflow::{Period, Rerun, When};
use landfall_spec::{Action, Env, Params, Probes};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::values::{Clock, Delay, Factor, Name, Queue, Size, Slots, Span, TableName, Whole};
use super::{Either, FromTree, OnVolumeAnomalyWord, PeriodWord, RerunWord, WhenWord};

/// The keys that only a task itself can have, beside its action.
#[derive(Default, Deserialize, JsonSchema)]
pub struct TaskKeys {
    /// What the task is for.
    pub description: Option<String>,
    /// What must end first: `task`, `workflow/task`, `{task, period, offset}`, `{table}` for its
    /// writers, or `auto` for the writers of all that this task reads.
    #[serde(rename = "needs")]
    _needs: Option<FromTree<Vec<Either<String, LongNeed>>>>,
    /// What the needed tasks must have done: `all_succeeded` by default.
    #[schemars(with = "Option<WhenWord>")]
    pub when: Option<When>,
    /// A condition on `ds`, `params` and `outputs`, without `{{ }}`. If it is false, the task is
    /// skipped.
    #[serde(rename = "if")]
    pub condition: Option<String>,
    /// Earlier names, as `task` or `workflow/task`, whose history this task keeps.
    #[serde(default)]
    pub renamed_from: Vec<String>,
    /// Tables that it reads, besides those found in its SQL.
    #[serde(rename = "reads")]
    _reads: Option<FromTree<Vec<Either<TableName, TableKeys>>>>,
    /// Tables that it writes, besides those found in its SQL.
    #[serde(rename = "writes")]
    _writes: Option<FromTree<Vec<Either<TableName, TableKeys>>>>,
    /// A list makes a task for each item, which `${{ item }}` then names. An output such as
    /// `"{{ outputs.list.regions }}"` makes an instance for each at run time, with `{{ item }}`.
    #[serde(rename = "for_each")]
    _for_each: Option<FromTree<Either<Vec<serde_json::Value>, String>>>,
    /// With `for_each`, how many items may run at once in one run. By default only slots limit them.
    pub max_active_items: Option<Whole<1, 10_000>>,
    /// With `for_each`, each task's name: by default the key, `_`, and the item or its `name`.
    pub name: Option<Name>,
}

/// The keys of a task that `defaults` can also give.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskDefaults {
    /// The team or person responsible for the task: by default the workflow's owner.
    pub owner: Option<Name>,
    /// A pool in `landfall.yaml`, or several, or the slots to take in each.
    #[serde(rename = "pool")]
    _pool: Option<FromTree<Pools>>,
    /// The class of worker slots that runs it: `default` by default.
    pub queue: Option<Queue>,
    /// Higher goes first: 0 by default.
    pub priority: Option<Whole<-1_000_000_000, 1_000_000_000>>,
    /// Attempts allowed after the first: 0 by default.
    pub retries: Option<Whole<0, 10_000>>,
    /// The wait before a retry: 1m by default.
    pub retry_delay: Option<Delay>,
    /// Each further wait is this many times the one before: 1 by default.
    pub retry_backoff: Option<Factor>,
    /// The maximum wait before a retry: 1d by default.
    pub max_retry_delay: Option<Span>,
    /// An attempt that runs longer is killed, and fails.
    pub timeout: Option<Span>,
    pub sla: Option<SlaKeys>,
    /// Whether a clear, a backfill or a lost attempt may repeat it: `allow` by default, but
    /// `confirm` for email and for a snapshot that is kept by date.
    #[schemars(with = "Option<RerunWord>")]
    pub rerun: Option<Rerun>,
    /// Text that templates read as `params.NAME`.
    #[serde(default)]
    pub params: Params,
    /// Environment variables: text, or secrets as `{env: NAME}` or `{file: PATH}`.
    #[serde(default)]
    pub env: Env,
    /// Numbers to measure when the run begins, such as the size of its input, for forecasts.
    #[serde(default)]
    pub probes: Probes,
    /// The memory usage at which the task would fail. Used for warnings only, and not enforced.
    pub memory_limit: Option<Size>,
    /// What follows if it succeeds with far fewer or far more rows than usual: `alert` by default.
    #[schemars(with = "Option<OnVolumeAnomalyWord>")]
    pub on_volume_anomaly: Option<OnVolumeAnomaly>,
}

type Pools = Either<Vec<String>, BTreeMap<String, Slots>>;

/// A deadline by which the task must succeed. Give `by` or `within`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Sla")]
pub struct SlaKeys {
    /// A local time, such as `07:00`: the first such time after the tick.
    pub by: Option<Clock>,
    /// With `by`, how many days after the tick's date.
    pub day: Option<Whole<0, 366>>,
    /// A length of time after the tick.
    pub within: Option<Span>,
    /// From 1, the default, to 5, the most important.
    pub importance: Option<Whole<1, 5>>,
}

/// A table on one connection.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Table")]
pub struct TableKeys {
    /// As `table` or `schema.table`.
    pub table: TableName,
    /// The connection that holds it. Without one, the name stands for that table on any.
    pub connection: Option<String>,
}

/// A dependency on a table, or on runs other than the matching one. Give `task` or `table`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LongNeed {
    /// `task` or `workflow/task`.
    pub task: Option<String>,
    /// Waits for the tasks that write this table.
    pub table: Option<TableName>,
    /// With `table`, the connection that holds it.
    pub connection: Option<String>,
    /// Every run whose business date is in the same day, week or month as this run's.
    #[schemars(with = "Option<PeriodWord>")]
    pub period: Option<Period>,
    /// An offset in periods, or in runs if there is no `period`: -1 is the previous one.
    pub offset: Option<Whole<-1000, 1000>>,
}

/// The schema of a task: [`TaskKeys`], [`TaskDefaults`] and exactly one [`Action`].
pub struct WholeTask;

impl JsonSchema for WholeTask {
    fn schema_name() -> Cow<'static, str> {
        "Task".into()
    }

    /// Flattening would need `unevaluatedProperties`, which some editors do not support.
    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let actions = Action::json_schema(generator);
        let actions = actions.get("oneOf").and_then(Value::as_array).into_iter().flatten();
        let keys = [TaskKeys::json_schema(generator), TaskDefaults::json_schema(generator)];
        let parts = actions.chain(keys.iter().map(Schema::as_value));
        let properties: Map<_, _> =
            parts.filter_map(|part| part["properties"].as_object().cloned()).flatten().collect();
        let one_action: Vec<_> =
            Action::KEYS.iter().map(|key| json!({"required": [key]})).collect();
        json_schema!({
            "description": "A task: one action, and when and how it runs.",
            "type": "object",
            "properties": properties,
            "additionalProperties": false,
            "oneOf": one_action,
        })
    }
}
