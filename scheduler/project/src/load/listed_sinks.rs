//! Finds the `tables` of two schemas that would replace each other in one sink.

use std::collections::HashMap;

use landfall_spec::Action;

use super::workflow::WorkflowDraft;
use crate::report::Reporter;

pub(super) fn check(drafts: &[WorkflowDraft], report: &Reporter) {
    let mut writers = HashMap::new();
    for draft in drafts {
        report.set_current_file(draft.file);
        for task in &draft.tasks {
            let Some(Action::Sync(sync)) = task.details.as_ref().map(|own| &own.action) else {
                continue;
            };
            let Some([source, sink]) = sync.default_replacement() else { continue };
            let (first_source, workflow, name) =
                *writers.entry(sink).or_insert((source, &draft.workflow.name, &task.task.name));
            if first_source != source {
                let message = format!(
                    "this task and `{workflow}/{name}` would replace each other's tables of one name"
                );
                let hint =
                    "give `to` a `table` such as `crm_{{ item }}`, or a `mode` if the names differ";
                report.error(task.action.location_of(&["sync", "to"]), message, hint);
            }
        }
    }
}
