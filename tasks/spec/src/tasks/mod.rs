//! The registry of task types. Each has a module here, and a line under `task_types!`.

mod binlog;
mod datax;
pub mod dbt;
pub mod email;
pub mod hive;
pub mod http;
pub mod kubernetes;
mod mapreduce;
pub mod program;
mod python;
pub mod shell;
mod spark;
pub mod spark_placement;
pub mod sql;
pub mod sync;
pub mod wait;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::task_type::TaskType;
use crate::validation::Validator;
use crate::{Problem, TaskResources, ValidationContext};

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
    "shell" => Shell(shell::ShellTask),
    "sql" => Sql(sql::SqlTask),
    "sync" => Sync(Box<sync::SyncTask>),
    "binlog" => Binlog(Box<binlog::BinlogTask>),
    "hive" => Hive(hive::HiveTask),
    "spark" => Spark(Box<spark::SparkTask>),
    "mapreduce" => MapReduce(mapreduce::MapReduceTask),
    "datax" => Datax(datax::DataxTask),
    "dbt" => Dbt(Box<dbt::DbtTask>),
    "python" => Python(python::PythonTask),
    "kubernetes" => Kubernetes(Box<kubernetes::KubernetesTask>),
    "http" => Http(Box<http::HttpTask>),
    "wait" => Wait(Box<wait::WaitTask>),
    "email" => Email(Box<email::EmailTask>),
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

    /// Returns the names of the connections that the action uses.
    pub fn connections(&self) -> Vec<&str> {
        self.task().connections()
    }

    /// Whether it runs the user's own program, whose tables only `reads` and `writes` can tell.
    pub fn hides_tables(&self) -> bool {
        self.task().hides_tables()
    }

    /// Whether the work waits and runs in a cluster. It outlives its worker, so that the attempt
    /// after a lost one resumes it, and it gets the task's `env` instead of the worker's process.
    pub fn is_remote(&self) -> bool {
        self.task().is_remote()
    }

    /// Whether repeating an old run would do harm, so that `rerun` is `confirm` by default.
    pub fn is_unsafe_to_rerun(&self) -> bool {
        self.task().is_unsafe_to_rerun()
    }

    /// Whether each run continues from the previous run's position, such as a watermark.
    pub fn keeps_position(&self) -> bool {
        self.task().keeps_position()
    }

    /// Whether attempts need their [`SavedCheckpoints`](crate::SavedCheckpoints).
    pub fn uses_checkpoints(&self) -> bool {
        self.task().uses_checkpoints()
    }
}
