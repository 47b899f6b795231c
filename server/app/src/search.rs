//! The rule by which every list is searched: any part of a name, in any case.

use landfall_scheduler::fan_out::split_item_name;
use landfall_scheduler::table_graph::TableNode;
use landfall_scheduler::workflow::Workflow;

use crate::{AppError, Result};

const MAX_CHARS: usize = 1000;

/// The text that someone looks for, in lower case.
pub struct Search(String);

impl Search {
    /// Returns `None` for no text, or only spaces.
    pub fn new(text: Option<&str>) -> Result<Option<Self>> {
        match text.map(str::trim).filter(|text| !text.is_empty()) {
            Some(text) if text.chars().count() > MAX_CHARS => {
                Err(AppError::invalid(format!("search: it has over {MAX_CHARS} characters")))
            }
            text => Ok(text.map(|text| Self(text.to_lowercase()))),
        }
    }

    pub fn matches(&self, name: &str) -> bool {
        name.to_lowercase().contains(&self.0)
    }

    /// Looks in the task's name or, for a text with a `/`, in `workflow/task`. So a workflow's name
    /// alone does not find each of its tasks.
    pub fn matches_task(&self, workflow: &str, task: &str) -> bool {
        match self.0.contains('/') {
            true => self.matches(&format!("{workflow}/{task}")),
            false => self.matches(task),
        }
    }

    /// Like [`Self::matches_task`], but an item such as `copy[north]` also finds the task `copy`,
    /// since only runs know the items of a run-time list.
    pub fn matches_defined_task(&self, workflow: &str, task: &str) -> bool {
        self.matches_task(workflow, task)
            || split_item_name(&self.0).is_some_and(|(list, _)| {
                [task.to_lowercase(), format!("{workflow}/{task}").to_lowercase()]
                    .iter()
                    .any(|name| name == list)
            })
    }

    /// Looks in the names of the workflow and its tasks.
    pub fn matches_workflow(&self, workflow: &Workflow) -> bool {
        let mut tasks = workflow.tasks.iter();
        self.matches(&workflow.name)
            || tasks.any(|task| self.matches_defined_task(&workflow.name, &task.name))
    }

    /// Looks in the names of the table and the tasks that write it.
    pub(crate) fn matches_table(&self, table: &TableNode) -> bool {
        self.matches(&table.id)
            || table
                .writers
                .iter()
                .any(|writer| self.matches_task(&writer.workflow.name, &writer.name))
    }

    pub(crate) fn into_text(self) -> String {
        self.0
    }
}
