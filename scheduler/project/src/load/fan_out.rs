//! Reads the keys that make a task fan out at run time, and the limit on a list's items.

use std::collections::HashSet;

use landfall_scheduler::fan_out::split_item_name;
use landfall_scheduler::workflow::{FanOut, FanOutRole, Task, When};
use landfall_spec::Action;
use landfall_spec::tasks::sync::TABLES_OUTPUT;

use super::task::{DeclaredNeed, TaskDraft};
use crate::TaskDetails;
use crate::report::Reporter;
use crate::yaml::Node;

/// What a task's `for_each` is.
#[derive(Clone, Copy)]
pub(super) enum ForEach<'a> {
    Absent,
    /// A list in the file, whose first item has this position.
    Fixed {
        first: usize,
    },
    /// An expression, for the task at this position.
    AtRunTime {
        expression: &'a str,
        position: usize,
    },
}

pub(super) fn apply(task: &mut TaskDraft, for_each: ForEach<'_>, keys: &Node, report: &Reporter) {
    let max_active_items = task.max_active_items;
    let (role, group, key) = match for_each {
        ForEach::Absent | ForEach::Fixed { .. } if max_active_items.is_none() => return,
        ForEach::Absent => {
            let message = "`max_active_items` is only for a task with `for_each` or `tables`";
            let hint = "to limit several tasks, give them a `pool`";
            return report.error(keys.location_of(&["max_active_items"]), message, hint);
        }
        ForEach::Fixed { first } => (FanOutRole::FixedItem, first, "max_active_items"),
        ForEach::AtRunTime { position, .. } => (FanOutRole::Unexpanded, position, "for_each"),
    };
    if keys.get("dbt").is_some() {
        let message = format!("this `{key}` does not go with `dbt`");
        let hint = "a `dbt` task already has an instance for each node, and `threads` limits them";
        return report.error(keys.location_of(&[key]), message, hint);
    }
    task.task.fan_out = Some(FanOut { role, group: group as u32, max_active_items });
    if let (ForEach::AtRunTime { expression, .. }, Some(details)) = (for_each, &mut task.details) {
        details.list = Some(expression.to_owned());
    }
}

/// Splits a `sync` task with `tables` in two. Returns a task that lists the tables, and the
/// expression of its list. `copy` then copies one of them.
pub(super) fn split_tables(copy: &mut TaskDraft) -> Option<(TaskDraft, String)> {
    let Action::Sync(sync) = &copy.details.as_ref()?.action else { return None };
    let one_table = Action::Sync(Box::new(sync.for_one_table()?));
    let Task { owner, when, branching, pools, queue, priority, retry, timeout, .. } =
        copy.task.clone();
    let name = format!("{}_tables", copy.task.name);
    let named = Task::named(&name);
    let task = Task { owner, when, branching, pools, queue, priority, retry, timeout, ..named };
    let mut listing = TaskDraft { task, ..copy.clone() };
    if let Some(TaskDetails { probes, description, .. }) = &mut listing.details {
        probes.clear();
        *description = Some(format!("Lists the tables that `{}` copies.", copy.task.name));
    }
    // The copy needs the listing's success, so any other rule is left to the listing.
    if copy.task.when != When::AllSucceeded {
        (copy.task.when, copy.task.branching) = Default::default();
        copy.declared_needs.clear();
    }
    let expression = format!("outputs[{}].{TABLES_OUTPUT}", serde_json::Value::from(&*name));
    copy.declared_needs.push(DeclaredNeed::task(name, copy.location));
    copy.task.is_serial = one_table.keeps_position();
    copy.details.as_mut()?.action = one_table;
    Some((listing, expression))
}

/// Reports each task that is named like an item of another.
pub(super) fn check_names(tasks: &[TaskDraft], report: &Reporter) {
    let lists = tasks.iter().filter(|draft| draft.task.fans_out());
    let lists: HashSet<&str> = lists.map(|draft| &*draft.task.name).collect();
    for TaskDraft { task, location, .. } in tasks.iter().filter(|_| !lists.is_empty()) {
        if let Some((list, _)) = split_item_name(&task.name).filter(|name| lists.contains(name.0)) {
            let message = format!("`{}` is how an item of `{list}` is named", task.name);
            report.error(*location, message, "give this task another name");
        }
    }
}
