//! The register of task types.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::tasks::TaskType;
use crate::uses::Uses;
use crate::validation::{Problem, Review, Surroundings};
use crate::{ShellTask, SqlTask, SyncTask};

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
                match self { $(Self::$variant(task) => task,)* }
            }
        }
    };
}

task_types! {
    "shell" => Shell(ShellTask),
    "sql" => Sql(SqlTask),
    "sync" => Sync(SyncTask),
}

impl Action {
    /// Everything that is wrong with the action, and with its task's `env`.
    pub fn validate(&self, surroundings: &Surroundings<'_>) -> Vec<Problem> {
        self.examine(surroundings).0
    }

    /// The same, and what the task uses.
    pub fn examine(&self, surroundings: &Surroundings<'_>) -> (Vec<Problem>, Uses) {
        let mut review = Review::new(self.key(), surroundings);
        review.uses.stamp(&serde_json::to_string(&(self, surroundings.params)).unwrap_or_default());
        self.task().review(&mut review);
        review.finish()
    }

    /// The names of the connections that it uses.
    pub fn connections(&self) -> Vec<&str> {
        self.task().connections()
    }
}
