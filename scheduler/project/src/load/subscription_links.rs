//! Finds the workflows behind each `on`, and refuses workflows that would start each other for ever.

use std::collections::BTreeSet;

use landfall_model::table::Table;
use landfall_scheduler::subscription::Subscription;
use landfall_scheduler::workflow::Rerun;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::links::BrokenWorkflows;
use super::shared::SharedConfig;
use super::table_needs::Writers;
use super::workflow::WorkflowDraft;
use crate::report::Reporter;

/// Completes each subscription, once every task's tables have their final spelling.
pub(super) fn resolve(
    drafts: &mut [WorkflowDraft],
    writers: &Writers<'_>,
    shared: &SharedConfig,
    broken: BrokenWorkflows,
    report: &Reporter,
) {
    let mut edges = BTreeSet::new();
    for own in 0..drafts.len() {
        let Some(mut on) = drafts[own].workflow.on.take() else { continue };
        report.set_current_file(drafts[own].file);
        let mut causes = link_tables(&mut on, own, drafts, writers, shared, report);
        causes.extend(link_workflows(&on, own, drafts, shared, broken, report));
        edges.extend(causes.into_iter().map(|cause| (cause as u32, own as u32)));
        let draft = &mut drafts[own];
        let is_repeatable = draft.tasks.iter().all(|task| task.task.rerun == Rerun::Allow);
        let stated = draft.subscription.as_ref().and_then(|keys| keys.backfills);
        on.follows_backfills = stated.unwrap_or(is_repeatable);
        draft.workflow.on = Some(on);
    }
    report_cycles(&DiGraph::from_edges(edges), drafts, report);
}

/// Adds the tables' aliases, and returns the drafts that write them.
fn link_tables(
    on: &mut Subscription,
    own: usize,
    drafts: &[WorkflowDraft],
    writers: &Writers<'_>,
    shared: &SharedConfig,
    report: &Reporter,
) -> Vec<usize> {
    let (mut causes, mut aliases) = (Vec::new(), BTreeSet::new());
    for table in &on.tables {
        let before = causes.len();
        for (position, draft) in drafts.iter().enumerate() {
            let writes = draft.tasks.iter().flat_map(|task| &task.task.lineage.writes);
            for written in writes.filter(|written| is_same(table, written, writers)) {
                causes.push(position);
                aliases.extend((!table.matches(written)).then(|| written.clone()));
            }
        }
        let observed =
            shared.settings.sources.values().flat_map(|source| source.workflows.values());
        let mut declared =
            observed.flat_map(|own| own.tasks.values()).flat_map(|task| &task.lineage.writes);
        if causes.len() == before && !declared.any(|written| table.matches(written)) {
            let advice = "only an observed task that reports it can start this workflow; \
                          otherwise list it under `writes` of the task that does";
            let hint =
                report.suggest(&table.name, writers.by_name.keys().map(String::as_str), advice);
            let location = drafts[own].subscription_location("table");
            report.warn(location, format!("no task writes `{}`", table.name), hint);
        }
    }
    on.table_aliases = aliases.into_iter().collect();
    causes
}

/// Also true if one of the names leaves out its connection's default schema.
fn is_same(watched: &Table, written: &Table, writers: &Writers<'_>) -> bool {
    if watched.matches(written) {
        return true;
    }
    let connection = || watched.connection.clone().or_else(|| written.connection.clone());
    let on_connection = || Table { name: watched.name.clone(), connection: connection() };
    watched.name.rsplit('.').next() == written.name.rsplit('.').next()
        && writers.canonical(&on_connection()) == writers.canonical(written)
}

/// Returns the drafts whose ends it watches.
fn link_workflows(
    on: &Subscription,
    own: usize,
    drafts: &[WorkflowDraft],
    shared: &SharedConfig,
    broken: BrokenWorkflows,
    report: &Reporter,
) -> Vec<usize> {
    // The last valid version of a file that cannot be read may have the name.
    let may_be_hidden = broken == BrokenWorkflows::Skip
        && drafts.iter().any(|draft| draft.is_name_guessed && report.is_broken(draft.file));
    let names = || drafts.iter().map(|draft| draft.workflow.name.as_str());
    let mut causes = Vec::new();
    for name in &on.workflows {
        match names().position(|other| other == name) {
            Some(position) => causes.push(position),
            None if shared.observes(name) || may_be_hidden => {}
            None => {
                let advice = "a workflow is a file under workflows/, or is listed under `sources` \
                              in landfall.yaml";
                let (location, hint) = (
                    drafts[own].subscription_location("workflow"),
                    report.suggest(name, names(), advice),
                );
                report.error(location, format!("no workflow named `{name}`"), hint);
            }
        }
    }
    causes
}

/// The graph's nodes are the drafts, and its edges lead to those that they start.
fn report_cycles(graph: &DiGraph<(), ()>, drafts: &[WorkflowDraft], report: &Reporter) {
    for mut component in kosaraju_scc(graph) {
        component.sort();
        let name = |node: &NodeIndex| format!("`{}`", drafts[node.index()].workflow.name);
        let names = Vec::from_iter(component.iter().map(name)).join(", ");
        let message = match component[..] {
            [only] if graph.contains_edge(only, only) => {
                format!("{names} would start itself for ever")
            }
            [_] => continue,
            _ => format!("{names} would start each other for ever"),
        };
        for draft in component.iter().map(|node| &drafts[node.index()]) {
            report.set_current_file(draft.file);
            let hint = "a workflow cannot watch a table or an end that its own runs lead to";
            report.error(draft.subscription_location(""), &message, hint);
        }
    }
}
