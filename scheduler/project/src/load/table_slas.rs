//! Reads `tables` in `landfall.yaml`, and gives each table's SLA to the tasks that write it.

use std::collections::{BTreeMap, HashSet};

use super::shared::SharedConfig;
use super::task::read_sla;
use super::workflow::WorkflowDraft;
use crate::TableSlas;
use crate::report::Reporter;
use crate::spec::project::TableKeys;
use crate::yaml::{Node, quoted};

pub(super) fn read(keys: BTreeMap<String, TableKeys>, tree: &Node, report: &Reporter) -> TableSlas {
    TableSlas::new(keys.into_iter().filter_map(|(name, keys)| {
        let sla = read_sla(keys.sla?, tree.get("tables")?.get(&name)?.get("sla")?, report)?;
        Some((name, sla))
    }))
}

/// Call it once every task's lineage is known.
pub(super) fn apply(drafts: &mut [WorkflowDraft], shared: &SharedConfig, report: &Reporter) {
    let (slas, Some(tree)) = (&shared.settings.table_slas, &shared.tree) else { return };
    let mut written = HashSet::new();
    for WorkflowDraft { workflow, tasks, .. } in drafts.iter_mut() {
        for draft in tasks {
            let own = draft.task.sla.map(|sla| sla.due);
            slas.apply(&mut draft.task, &workflow.timetable);
            let due = draft.task.sla.map(|sla| sla.due);
            for (key, sla) in slas.of(&draft.task.lineage.writes) {
                written.insert(key.to_owned());
                if due != own && due == Some(sla.due) {
                    draft.sla_location = tree.location_of(&["tables", key, "sla"]);
                }
            }
        }
    }
    // The tables of observed tasks are known only once their sources have reported.
    if !shared.settings.sources.is_empty() || drafts.iter().any(|own| report.is_broken(own.file)) {
        return;
    }
    for key in slas.keys().filter(|&key| !written.contains(key)) {
        let tasks = drafts.iter().flat_map(|draft| &draft.tasks);
        let known = tasks.flat_map(|draft| &draft.task.lineage.writes).map(|table| &*table.name);
        let otherwise = "add it to a task's `writes`, unless an observed task writes it";
        report.warn(
            tree.location_of(&["tables", key]),
            format!("no task of the project writes {}, so none has its SLA", quoted(key)),
            report.suggest(key, known, otherwise),
        );
    }
}
