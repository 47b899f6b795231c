//! Warns of tasks that use one table in no fixed order.

use std::collections::{BTreeSet, HashSet};

use landfall_model::table::Table;
use landfall_spec::Action;
use petgraph::graph::NodeIndex;

use super::links::{TaskGraph, TaskIndex};
use super::paths::Paths;
use super::table_needs::Writers;
use super::workflow::WorkflowDraft;
use crate::report::{FileId, Reporter};
use crate::table_writers::Writer;

/// Gives at most one warning for each task that reads, and one for each table that is written.
pub(super) fn check(
    graph: &TaskGraph,
    drafts: &[WorkflowDraft],
    writers: &Writers<'_>,
    report: &Reporter,
) {
    if writers.by_name.is_empty() {
        return;
    }
    let mut paths = Paths::new(graph);
    let mut check = OrderChecker { graph, drafts, writers, paths: &mut paths, report };
    if check.readers().and_then(|()| check.writers()).is_none() {
        let message = "the order of the tasks that share a table was not checked in full";
        let hint = "the project has too many such pairs of tasks; `needs: auto` is not affected";
        report.warn(FileId::SETTINGS.whole(), message, hint);
    }
}

/// Its methods return `None` when the search for paths has reached its limit.
struct OrderChecker<'a> {
    graph: &'a TaskGraph,
    drafts: &'a [WorkflowDraft],
    writers: &'a Writers<'a>,
    paths: &'a mut Paths,
    report: &'a Reporter,
}

impl OrderChecker<'_> {
    fn readers(&mut self) -> Option<()> {
        for reader in self.graph.node_indices() {
            let TaskIndex { draft, task } = self.graph[reader];
            let is_scheduled = self.drafts[draft].workflow.timetable.is_scheduled();
            let on = self.drafts[draft].workflow.on.as_deref();
            let draft = &self.drafts[draft].tasks[task];
            let lineage = &draft.task.lineage;
            // A `wait` task reads a table in order to wait for it.
            let waits =
                matches!(&draft.details, Some(own) if matches!(own.action, Action::Wait(_)));
            if waits || lineage.reads.is_empty() {
                continue;
            }
            // A need of other runs is no path, but it shows which data the task means to read.
            let needed: HashSet<_> = self.graph.neighbors(reader).collect();
            let mut unordered = Vec::new();
            // Two writers of one table get their own warning.
            let is_written = |table| lineage.writes.binary_search(table).is_ok();
            for table in lineage.reads.iter().filter(|table| !is_written(table)) {
                for writer in self.writers.all(table) {
                    self.paths.count_step()?;
                    let workflow = &self.drafts[self.graph[writer.task].draft].workflow.name;
                    let starts_reader = on.is_some_and(|on| {
                        on.watches(&Table::named(&table.name)) || on.workflows.contains(workflow)
                    });
                    if (writer.is_scheduled || !is_scheduled)
                        && !starts_reader
                        && !needed.contains(&writer.task)
                        && !self.paths.connects(reader, writer.task)?
                    {
                        unordered.push((&table.name, writer.task));
                        break;
                    }
                }
            }
            let Some(&(table, writer)) = unordered.first() else { continue };
            let (reader, writer) = (self.label(reader), self.label(writer));
            let mut message = format!(
                "`{reader}` reads `{table}`, but does not wait for `{writer}`, which writes it"
            );
            if let [_, others @ ..] = &unordered[..]
                && !others.is_empty()
            {
                let names: Vec<_> = others.iter().map(|(table, _)| table.as_str()).collect();
                message += &format!("; nor for the writers of `{}`", names.join("`, `"));
            }
            let hint =
                format!("it may read old data; add `auto` or `{{table: {table}}}` to `needs`");
            self.report.warn(draft.location, message, hint);
        }
        Some(())
    }

    fn writers(&mut self) -> Option<()> {
        let shared = self.writers.by_name.iter().filter(|(_, writers)| writers.len() > 1);
        let mut shared: Vec<_> = shared.collect();
        // A table is listed with and without its default schema, and the shorter name is shown.
        shared.sort_by_key(|(name, _)| (name.len(), *name));
        let mut reported = HashSet::new();
        for (table, writers) in shared {
            let Some((first, second)) = self.unordered_pair(writers)? else { continue };
            if reported.insert((first, second, table.rsplit('.').next())) {
                let TaskIndex { draft, task } = self.graph[second];
                let (first, second) = (self.label(first), self.label(second));
                let message =
                    format!("`{first}` and `{second}` both write `{table}`, in no fixed order");
                let hint = "unless they write different rows, let one need the other";
                self.report.warn(self.drafts[draft].tasks[task].location, message, hint);
            }
        }
        Some(())
    }

    /// Writers are all in order if, sorted upstream first, each is connected to the next.
    fn unordered_pair(
        &mut self,
        writers: &[Writer<'_, NodeIndex>],
    ) -> Option<Option<(NodeIndex, NodeIndex)>> {
        let mut writers = writers.to_vec();
        writers.sort_by_key(|writer| (writer.is_scheduled, self.paths.rank(writer.task)));
        let mut connections: BTreeSet<_> = writers.iter().map(|writer| writer.connection).collect();
        if connections.len() > 1 {
            connections.remove(&None);
        }
        for connection in connections {
            let mut previous: Option<&Writer<_>> = None;
            for writer in &writers {
                self.paths.count_step()?;
                if writer.connection.is_some() && writer.connection != connection {
                    continue;
                }
                if let Some(previous) = previous.replace(writer)
                    && previous.is_scheduled == writer.is_scheduled
                    && !self.paths.connects(previous.task, writer.task)?
                    && self.graph.find_edge_undirected(previous.task, writer.task).is_none()
                {
                    let (one, other) = (previous.task, writer.task);
                    return Some(Some((one.min(other), one.max(other))));
                }
            }
        }
        Some(None)
    }

    fn label(&self, node: NodeIndex) -> String {
        self.graph[node].label(self.drafts)
    }
}
