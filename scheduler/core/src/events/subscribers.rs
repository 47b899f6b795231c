//! Finds the workflows that a written table or an ended run starts.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_model::event::{Event, EventKind};
use landfall_model::table::Table;

use crate::workflow::Workflow;

#[derive(Debug, Default)]
pub struct Subscribers {
    by_table: HashMap<String, Vec<Arc<Workflow>>>,
    by_workflow: HashMap<String, Vec<Arc<Workflow>>>,
}

impl Subscribers {
    pub fn of<'a>(workflows: impl IntoIterator<Item = &'a Arc<Workflow>>) -> Self {
        let mut index = Self::default();
        for workflow in workflows {
            let Some(on) = &workflow.on else { continue };
            for table in on.tables.iter().chain(&on.table_aliases) {
                index.by_table.entry(table.name.clone()).or_default().push(Arc::clone(workflow));
            }
            for name in &on.workflows {
                index.by_workflow.entry(name.clone()).or_default().push(Arc::clone(workflow));
            }
        }
        index
    }

    pub fn is_empty(&self) -> bool {
        self.by_table.is_empty() && self.by_workflow.is_empty()
    }

    /// Each workflow that watches any of a task's tables, once, with the first that it watches.
    pub fn of_writes<'a>(&'a self, writes: &'a [Table]) -> Vec<(&'a Arc<Workflow>, &'a Table)> {
        let mut found: Vec<(&Arc<Workflow>, &Table)> = Vec::new();
        for table in writes {
            for workflow in self.by_table.get(&table.name).into_iter().flatten() {
                let is_new = found.iter().all(|(other, _)| other.name != workflow.name);
                if is_new && workflow.on.as_ref().is_some_and(|on| on.watches(table)) {
                    found.push((workflow, table));
                }
            }
        }
        found
    }

    /// The workflows that watch another's end, in whichever state.
    pub fn of_end(&self, workflow: &str) -> &[Arc<Workflow>] {
        self.by_workflow.get(workflow).map_or(&[], Vec::as_slice)
    }

    /// Whether any workflow watches this one's end or its tables.
    pub fn watch(&self, workflow: &Workflow) -> bool {
        !self.of_end(&workflow.name).is_empty()
            || workflow.tasks.iter().any(|task| !self.of_writes(&task.lineage.writes).is_empty())
    }
}

/// Whether an event from a source that a workflow watches is to start it.
pub fn accepts(workflow: &Workflow, event: &Event) -> bool {
    let Some(on) = &workflow.on else { return false };
    let is_wanted = match &event.kind {
        EventKind::Table { .. } => true,
        EventKind::Workflow { state } => on.ends.contains(state),
        EventKind::File { .. } => !on.files.is_empty(),
        EventKind::Webhook { .. } => on.has_webhook,
    };
    // Validation refuses cycles, but the last valid version of a broken file can close one.
    let is_cycle = event.cause.as_ref().is_some_and(|cause| {
        cause.workflow == workflow.name || cause.earlier_workflows.contains(&workflow.name)
    });
    is_wanted
        && !is_cycle
        && (on.follows_backfills || !event.is_from_backfill())
        && workflow.timetable.covers(event.at)
}
