//! The registry of task types.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::tasks::TaskType;
use crate::uses::TaskResources;
use crate::validation::{Problem, ValidationContext, Validator};
use crate::{
    BinlogTask, DataxTask, EmailTask, HiveTask, HttpTask, MapReduceTask, PythonTask, ShellTask,
    SparkTask, SqlTask, SyncTask, WaitTask,
};

macro_rules! task_types {
    ($($key:literal => $variant:ident($task:ty),)*) => {
        /// What a task does. It is written as one key and its value, such as `{shell: "true"}`.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub enum Action {
            $(#[serde(rename = $key)] $variant($task),)*
        }

        impl Action {
            /// The key of each task type in a workflow file.
            pub const KEYS: &[&str] = &[$($key),*];

            /// This action's key, such as `shell`.
            pub fn key(&self) -> &'static str {
                match self { $(Self::$variant(_) => $key,)* }
            }

            pub(crate) fn task(&self) -> &dyn TaskType {
                match self { $(Self::$variant(task) => task.as_task(),)* }
            }
        }
    };
}

task_types! {
    "shell" => Shell(ShellTask),
    "sql" => Sql(SqlTask),
    "sync" => Sync(Box<SyncTask>),
    "binlog" => Binlog(Box<BinlogTask>),
    "hive" => Hive(HiveTask),
    "spark" => Spark(Box<SparkTask>),
    "mapreduce" => MapReduce(MapReduceTask),
    "datax" => Datax(DataxTask),
    "python" => Python(PythonTask),
    "http" => Http(Box<HttpTask>),
    "wait" => Wait(Box<WaitTask>),
    "email" => Email(Box<EmailTask>),
}

impl Action {
    /// Returns every problem with the action and with its task's `env`.
    pub fn validate(&self, context: &ValidationContext<'_>) -> Vec<Problem> {
        self.analyze(context).0
    }

    /// Validates the action, and also returns the resources that it uses.
    pub fn analyze(&self, context: &ValidationContext<'_>) -> (Vec<Problem>, TaskResources) {
        let mut validator = Validator::new(self.key(), context);
        validator
            .uses
            .update_version(&serde_json::to_string(&(self, context.params)).unwrap_or_default());
        self.task().validate(&mut validator);
        validator.finish()
    }

    /// The names of the connections that it uses.
    pub fn connections(&self) -> Vec<&str> {
        self.task().connections()
    }

    /// Whether repeating an old run would do harm, so that `rerun` is `confirm` by default.
    pub fn is_unsafe_to_rerun(&self) -> bool {
        self.task().is_unsafe_to_rerun()
    }

    /// Whether each run goes on from a position that the one before left, such as a watermark.
    pub fn keeps_position(&self) -> bool {
        match self {
            Self::Sync(sync) => sync.is_incremental(),
            other => matches!(other, Self::Binlog(_)),
        }
    }

    /// Whether its attempts need their [`SavedCheckpoints`](crate::SavedCheckpoints).
    pub fn uses_checkpoints(&self) -> bool {
        matches!(self, Self::Sync(_) | Self::Binlog(_) | Self::Wait(_))
    }
}
