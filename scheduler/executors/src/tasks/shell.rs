//! The `shell` task: a command line or a short script.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TaskType;
use crate::validation::Review;

/// A command for the shell, run in the project's folder. It may hold templates such as `{{ ds }}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ShellTask {
    pub command: String,
}

impl TaskType for ShellTask {
    fn review(&self, review: &mut Review<'_>) {
        if self.command.trim().is_empty() {
            let hint = "for a task that does nothing, write `shell: \"true\"`".to_owned();
            review.report(&[], "the command is empty", Some(hint));
        }
    }
}
