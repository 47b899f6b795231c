//! Checks that each name, past or present, belongs to one workflow or task.

use std::collections::HashMap;

use super::workflow::WorkflowDraft;
use crate::report::{Location, Reporter};
use crate::spec::values::parse_name;

pub(super) fn check(drafts: &[WorkflowDraft], report: &Reporter) {
    let mut by_name: HashMap<&str, Vec<&WorkflowDraft>> = HashMap::new();
    for draft in drafts {
        by_name.entry(&draft.workflow.name).or_default().push(draft);
    }
    let mut claims = HashMap::new();
    for draft in drafts {
        report.set_current_file(draft.file);
        let name = draft.workflow.name.as_str();
        // Reject both files, since either could be the intended one.
        if let Some(other) = by_name[name].iter().find(|other| other.file != draft.file) {
            let hint =
                format!("{} has that name too; rename or remove one", report.path(other.file));
            report.error(
                draft.name_location,
                format!("more than one workflow is named `{name}`"),
                hint,
            );
            continue;
        }
        let mut claim = |old: String, is_in_use: bool, new_name: String, location: Location| {
            if is_in_use {
                let hint = "`renamed_from` is only for names that are no longer in use";
                report.error(location, format!("`{old}` still exists"), hint);
            } else if let Some(other) = claims
                .insert(old.clone(), new_name.clone())
                .filter(|claimant| *claimant != new_name)
            {
                let hint = "only one can keep its history";
                report.error(location, format!("`{other}` is also renamed from `{old}`"), hint);
            }
        };
        for old in &draft.workflow.renamed_from {
            claim(
                old.clone(),
                by_name.contains_key(&**old),
                name.to_owned(),
                draft.renamed_location,
            );
        }
        for task_draft in &draft.tasks {
            for old in &task_draft.task.renamed_from {
                let (workflow, task) = old.split_once('/').unwrap_or((name, old));
                if let Err(bad) = parse_name(workflow).and(parse_name(task)) {
                    report.error(
                        task_draft.renamed_location,
                        bad.message,
                        "write `task` or `workflow/task`",
                    );
                    continue;
                }
                let is_in_use = by_name.get(workflow).is_some_and(|all| all[0].has_task(task));
                let new_name = format!("{name}/{}", task_draft.task.name);
                claim(
                    format!("{workflow}/{task}"),
                    is_in_use,
                    new_name,
                    task_draft.renamed_location,
                );
            }
        }
    }
}

impl WorkflowDraft {
    /// The key of a `for_each` is not a task, so `renamed_from` may name a task that became one.
    fn has_task(&self, name: &str) -> bool {
        let tasks = self.names.get(name).map_or(&[][..], |range| &self.tasks[range.clone()]);
        tasks.first().is_some_and(|first| first.task.name == name)
    }
}
