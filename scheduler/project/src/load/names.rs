//! Checks that each name, past or present, belongs to one workflow or task.

use std::collections::HashMap;

use super::workflow::Draft;
use crate::report::{Place, Report};
use crate::spec::values::parse_name;

pub(super) fn check(drafts: &[Draft], report: &Report) {
    let mut by_name: HashMap<&str, Vec<&Draft>> = HashMap::new();
    for draft in drafts {
        by_name.entry(&draft.workflow.name).or_default().push(draft);
    }
    let mut claims = HashMap::new();
    for draft in drafts {
        report.check(draft.file);
        let name = draft.workflow.name.as_str();
        // Neither file is taken, since nothing says which is meant.
        if let Some(other) = by_name[name].iter().find(|other| other.file != draft.file) {
            let hint =
                format!("{} has that name too; rename or remove one", report.path(other.file));
            report.error(
                draft.name_place,
                format!("more than one workflow is named `{name}`"),
                hint,
            );
            continue;
        }
        let mut claim = |old: String, is_in_use: bool, heir: String, place: Place| {
            if is_in_use {
                let hint = "`renamed_from` is for names that nothing has any more";
                report.error(place, format!("`{old}` still exists"), hint);
            } else if let Some(other) =
                claims.insert(old.clone(), heir.clone()).filter(|it| *it != heir)
            {
                let hint = "only one can keep its history";
                report.error(place, format!("`{other}` is also renamed from `{old}`"), hint);
            }
        };
        for old in &draft.workflow.renamed_from {
            claim(old.clone(), by_name.contains_key(&**old), name.to_owned(), draft.renamed_place);
        }
        for drafted in &draft.tasks {
            for old in &drafted.task.renamed_from {
                let (workflow, task) = old.split_once('/').unwrap_or((name, old));
                if let Err(bad) = parse_name(workflow).and(parse_name(task)) {
                    report.error(
                        drafted.renamed_place,
                        bad.message,
                        "write `task` or `workflow/task`",
                    );
                    continue;
                }
                let is_in_use = by_name.get(workflow).is_some_and(|all| all[0].has_task(task));
                let heir = format!("{name}/{}", drafted.task.name);
                claim(format!("{workflow}/{task}"), is_in_use, heir, drafted.renamed_place);
            }
        }
    }
}

impl Draft {
    /// The key of a `for_each` is not a task, so a task that became one can hand on its history.
    fn has_task(&self, name: &str) -> bool {
        let tasks = self.names.get(name).map_or(&[][..], |range| &self.tasks[range.clone()]);
        tasks.first().is_some_and(|first| first.task.name == name)
    }
}
