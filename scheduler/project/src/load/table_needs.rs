//! Resolves `needs: auto` and `{table: NAME}` to the tasks that write those tables.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use landfall_model::table::{Lineage, Table};
use landfall_scheduler::workflow::{Need, Window};
use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;

use super::links::{BrokenWorkflows, Link, TaskGraph, TaskIndex, has_room};
use super::shared::SharedConfig;
use super::task::{DeclaredNeed, TaskDraft, Upstream};
use super::workflow::WorkflowDraft;
use crate::report::{Location, Reporter};
use crate::table_writers::{NeededTable, TableWriters};

pub(super) type Writers<'a> = TableWriters<'a, NodeIndex>;

/// Adds the dependencies, once every task's lineage is known.
pub(super) fn resolve<'a>(
    graph: &mut TaskGraph,
    drafts: &mut [WorkflowDraft],
    shared: &'a SharedConfig,
    broken: BrokenWorkflows,
    report: &Reporter,
) -> Writers<'a> {
    let mut writers = Writers::new(&shared.connections);
    for node in graph.node_indices() {
        let WorkflowDraft { tasks, workflow, .. } = &drafts[graph[node].draft];
        let writes = &tasks[graph[node].task].task.lineage.writes;
        writers.add(node, writes, workflow.runs_regularly());
    }
    // An invalid file, or SQL that is not understood, may hide a writer.
    let invalid = drafts.iter().find(|draft| report.is_broken(draft.file));
    let invalid = invalid.map(|draft| report.path(draft.file));
    let mut tasks =
        graph.node_weights().map(|index| (index, &drafts[index.draft].tasks[index.task]));
    let unknown = tasks.find(|(_, draft)| draft.task.lineage.is_unknown);
    let unknown = unknown.map(|(index, _)| index.label(drafts));
    let advice = match (invalid, unknown) {
        (Some(path), _) => format!("its writer may be in a file with errors, such as {path}"),
        (None, Some(task)) => format!(
            "list it under `writes` of the task that does; the SQL of `{task}` is not all understood"
        ),
        (None, None) => "list it under `writes` of the task that does".to_owned(),
    };
    for node in graph.node_indices() {
        let TaskIndex { draft, task } = graph[node];
        let declared = std::mem::take(&mut drafts[draft].tasks[task].declared_needs);
        if declared.is_empty() {
            continue;
        }
        report.set_current_file(drafts[draft].file);
        let is_scheduled =
            drafts[draft].workflow.timetable.is_scheduled() || drafts[draft].workflow.on.is_some();
        let needed = needed_tables(&drafts[draft].tasks[task], declared, report);
        let mut linked: HashSet<_> =
            graph.edges(node).map(|edge| (edge.target(), edge.weight().window)).collect();
        let named: HashSet<_> = linked.iter().map(|(upstream, _)| *upstream).collect();
        for (NeededTable { table, window, is_auto }, location) in &needed {
            let mut upstream = writers.awaited(table, is_scheduled);
            let is_other = |writer: &NodeIndex| *writer != node || window.offset < 0;
            upstream.retain(|writer| is_other(writer) && !(*is_auto && named.contains(writer)));
            if upstream.is_empty() && !is_auto {
                upstream.extend(writers.awaited(table, false).into_iter().filter(is_other));
                if upstream.is_empty() {
                    report_no_writer(table, *location, &writers, &advice, report);
                }
            }
            if let Some(path) = invalid.filter(|_| *is_auto && broken == BrokenWorkflows::Skip)
                && writers.all(table).next().is_none()
            {
                let message = format!("`auto` may miss a writer, since {path} has errors");
                report.warn(*location, message, "it waits for the last valid version, if any");
            }
            if !has_room(graph, upstream.len(), *location, report) {
                break;
            }
            let (window, name) = (*window, Rc::from(table.name.as_str()));
            for writer in upstream.into_iter().filter(|writer| linked.insert((*writer, window))) {
                let link = Link { window, location: *location, table: Some(Rc::clone(&name)) };
                graph.add_edge(node, writer, link);
                let need = need_of(graph[writer], draft, window, drafts);
                drafts[draft].tasks[task].task.needs.push(need);
            }
        }
        if let Some(details) = &mut drafts[draft].tasks[task].details {
            details.needed_tables = needed.into_iter().map(|(table, _)| table).collect();
        }
    }
    writers
}

/// Gives one spelling to a table that tasks spell in several ways, so that `orders` and
/// `public.orders` are one table in the lineage graph as they are in the dependencies.
pub(super) fn unify_spellings(drafts: &mut [WorkflowDraft], writers: &Writers<'_>) {
    let lineages = drafts.iter().flat_map(|draft| &draft.tasks).map(|draft| &draft.task.lineage);
    let named: HashSet<_> =
        lineages.flat_map(|lineage| lineage.reads.iter().chain(&lineage.writes)).collect();
    let mut spellings = HashMap::<_, Vec<_>>::new();
    named
        .iter()
        .for_each(|&table| spellings.entry(writers.canonical(table)).or_default().push(table));
    let mut changes = HashMap::new();
    for (canonical, tables) in spellings {
        let is_renamed = |table: &&Table| table.name != canonical.name;
        if tables.len() > 1
            || tables.iter().any(is_renamed) && named.contains(&Table::named(&canonical.name))
        {
            changes.extend(tables.into_iter().map(|table| (table.clone(), canonical.clone())));
        }
    }
    for draft in
        drafts.iter_mut().flat_map(|draft| &mut draft.tasks).filter(|_| !changes.is_empty())
    {
        let Lineage { reads, writes, is_unknown } = std::mem::take(&mut draft.task.lineage);
        let unified = |table: Table| changes.get(&table).cloned().unwrap_or(table);
        draft.task.lineage = Lineage {
            is_unknown,
            ..Lineage::new(reads.into_iter().map(unified), writes.into_iter().map(unified))
        };
    }
}

/// Spells out `auto`, which leaves a table to a need that names it.
fn needed_tables(
    draft: &TaskDraft,
    declared: Vec<DeclaredNeed>,
    report: &Reporter,
) -> Vec<(NeededTable, Location)> {
    let (mut needed, mut automatic) = (Vec::new(), Vec::new());
    for DeclaredNeed { upstream, window, location } in declared {
        match upstream {
            Upstream::Table(table) => {
                needed.push((NeededTable { table, window, is_auto: false }, location));
            }
            Upstream::Task(_) => automatic.push((window, location)),
        }
    }
    let named = needed.len();
    for (window, location) in automatic {
        check_auto(draft, location, report);
        for table in &draft.task.lineage.reads {
            if !needed[..named].iter().any(|(needed, _)| needed.table.matches(table)) {
                needed
                    .push((NeededTable { table: table.clone(), window, is_auto: true }, location));
            }
        }
    }
    needed
}

/// Reports an `auto` that would silently wait for too little.
fn check_auto(draft: &TaskDraft, location: Location, report: &Reporter) {
    let Some(details) = draft.details.as_ref().filter(|_| !draft.declares_reads) else { return };
    let reason = match &draft.unknown_reason {
        Some(reason) => reason.clone(),
        None if details.action.hides_tables() => format!("it is a `{}` task", details.action.key()),
        None => return,
    };
    let message = format!("`auto` cannot tell what this task reads: {reason}");
    report.error_unless_published(location, message, "list its tables under `reads`");
}

fn report_no_writer(
    table: &Table,
    location: Location,
    writers: &Writers<'_>,
    advice: &str,
    report: &Reporter,
) {
    let Table { name, connection } = table;
    if writers.all(table).next().is_some() {
        let hint = "to wait for its previous run, add `offset: -1`";
        return report.error(location, format!("only this task writes `{name}`"), hint);
    }
    if let Some(connection) = connection.as_ref().filter(|_| writers.by_name.contains_key(name)) {
        let message = format!("no task writes `{name}` on `{connection}`");
        return report.error(location, message, "a task writes it on another connection");
    }
    let last_part = |name: &str| name.rsplit('.').next().map(str::to_owned);
    let names = || writers.by_name.keys().map(String::as_str);
    let mut hint = report.suggest(name, names(), advice);
    // Edit distance overlooks a missing schema. Only a few errors get this search.
    if hint == advice && report.can_suggest(writers.by_name.len()) {
        let namesake = names().filter(|other| last_part(other) == last_part(name)).min();
        hint = namesake.map_or(hint, |other| format!("did you mean `{other}`?"));
    }
    report.error(location, format!("no task writes `{name}`"), hint);
}

fn need_of(upstream: TaskIndex, own: usize, window: Window, drafts: &[WorkflowDraft]) -> Need {
    if upstream.draft == own && window == Window::default() {
        return Need::SameRun { task: upstream.task };
    }
    let WorkflowDraft { workflow, tasks, .. } = &drafts[upstream.draft];
    let (workflow, task) = (workflow.name.clone(), tasks[upstream.task].task.name.clone());
    Need::OtherRuns { workflow, task, window }
}
