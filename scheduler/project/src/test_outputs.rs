//! The upstream outputs that a user types in to test a task.

use std::collections::BTreeMap;

use landfall_scheduler::workflow::{Need, Task, Workflow};
use landfall_spec::Outputs;

const MAX_LISTED_TASKS: usize = 10;

/// Sorts values named `TASK.NAME` by task. Each task that `task` needs has an entry, under the
/// name that its templates use.
pub fn typed_outputs(
    workflow: &Workflow,
    task: &Task,
    typed: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, Outputs>, String> {
    let needed = task.needs.iter().map(|need| match need {
        Need::SameRun { task } => workflow.tasks[*task].name.clone(),
        Need::OtherRuns { workflow, task, .. } => format!("{workflow}/{task}"),
    });
    let mut outputs: BTreeMap<_, _> = needed.map(|name| (name, Outputs::new())).collect();
    for (path, value) in typed {
        let parts = path.rsplit_once('.').filter(|(_, name)| !name.is_empty());
        let Some((own, name)) = parts.and_then(|(task, name)| Some((outputs.get_mut(task)?, name)))
        else {
            let known = outputs.keys().take(MAX_LISTED_TASKS).map(String::as_str);
            let rest = match outputs.len() {
                0 => Some("none"),
                count => (count > MAX_LISTED_TASKS).then_some("and more"),
            };
            let known = Vec::from_iter(known.chain(rest)).join(", ");
            return Err(format!("`{path}` is not TASK.NAME for a task that it needs: {known}"));
        };
        own.insert(name.to_owned(), value.clone());
    }
    Ok(outputs)
}
