//! Resolves `needs`, and builds one graph of all tasks.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use landfall_scheduler::workflow::{Need, Window};
use petgraph::graph::{DiGraph, NodeIndex};

use super::shared::SharedConfig;
use super::task::{AUTO, DeclaredNeed, Upstream};
use super::workflow::WorkflowDraft;
use crate::report::{Location, Reporter};

const MAX_DEPENDENCIES: usize = 2_000_000;

/// Edges lead from a task to those that it needs.
pub(super) type TaskGraph = DiGraph<TaskIndex, Link>;

/// A task's workflow draft index and its index within that draft.
#[derive(Clone, Copy)]
pub(super) struct TaskIndex {
    pub draft: usize,
    pub task: usize,
}

pub(super) struct Link {
    pub window: Window,
    pub location: Location,
    /// The table for which the task waits, if `needs` does not name the upstream task.
    pub table: Option<Rc<str>>,
}

/// A need of a missing task in another workflow. An error, unless that workflow is broken.
pub(super) struct UnresolvedNeed {
    draft: usize,
    upstream: Option<usize>,
    declared: NamedTask,
}

struct NamedTask {
    /// `task` or `workflow/task`.
    name: String,
    location: Location,
}

impl TaskIndex {
    pub fn label(self, drafts: &[WorkflowDraft]) -> String {
        let draft = &drafts[self.draft];
        format!("{}/{}", draft.workflow.name, draft.tasks[self.task].task.name)
    }
}

/// Fills in the `needs` that name tasks, and leaves those of tables in `declared_needs`.
pub(super) fn resolve(
    drafts: &mut [WorkflowDraft],
    report: &Reporter,
) -> (TaskGraph, Vec<UnresolvedNeed>) {
    let (mut graph, mut first_nodes) = (TaskGraph::default(), Vec::new());
    for (draft, WorkflowDraft { tasks, .. }) in drafts.iter().enumerate() {
        first_nodes.push(graph.node_count());
        for task in 0..tasks.len() {
            graph.add_node(TaskIndex { draft, task });
        }
    }
    let workflows: BTreeMap<String, usize> =
        drafts.iter().enumerate().map(|(at, draft)| (draft.workflow.name.clone(), at)).collect();
    let mut unresolved = Vec::new();
    for from in graph.node_indices() {
        let TaskIndex { draft: own, task } = graph[from];
        report.set_current_file(drafts[own].file);
        let (mut needs, mut seen) = (Vec::new(), HashSet::new());
        for declared in std::mem::take(&mut drafts[own].tasks[task].declared_needs) {
            let DeclaredNeed { window, location, .. } = declared;
            let declared = match declared.upstream {
                Upstream::Task(name) if name != AUTO || drafts[own].names.contains_key(AUTO) => {
                    NamedTask { name, location }
                }
                _ => {
                    drafts[own].tasks[task].declared_needs.push(declared);
                    continue;
                }
            };
            let (workflow, name) = declared.split(&drafts[own]);
            let is_own = workflow == drafts[own].workflow.name;
            let upstream = if is_own { Some(own) } else { workflows.get(workflow).copied() };
            let other_runs = |task: &str| Need::OtherRuns {
                workflow: workflow.to_owned(),
                task: task.to_owned(),
                window,
            };
            let Some((draft, tasks)) =
                upstream.and_then(|at| Some((at, drafts[at].names.get(name)?)))
            else {
                if is_own {
                    report_unknown(&declared, own, upstream, drafts, report);
                } else {
                    needs.push(other_runs(name));
                    unresolved.push(UnresolvedNeed { draft: own, upstream, declared });
                }
                continue;
            };
            if !has_room(&graph, tasks.len(), location, report) {
                continue;
            }
            for task in tasks.clone().filter(|task| seen.insert((draft, *task, window))) {
                graph.add_edge(
                    from,
                    NodeIndex::new(first_nodes[draft] + task),
                    Link { window, location, table: None },
                );
                needs.push(match is_own && window == Window::default() {
                    true => Need::SameRun { task },
                    false => other_runs(&drafts[draft].tasks[task].task.name),
                });
            }
        }
        drafts[own].tasks[task].task.needs = needs;
    }
    (graph, unresolved)
}

/// Whether the project may have `more` dependencies. Reports an error if not.
pub(super) fn has_room(graph: &TaskGraph, more: usize, at: Location, report: &Reporter) -> bool {
    let has_room = graph.edge_count() + more <= MAX_DEPENDENCIES;
    if !has_room {
        let hint = "between two large `for_each`s, put one task that needs all of the first";
        report.error(at, "the project has more than 2,000,000 dependencies", hint);
    }
    has_room
}

/// Reports unresolved needs, except of skipped workflows, whose last good version may have the
/// task.
pub(super) fn report_unresolved(
    mut unresolved: Vec<UnresolvedNeed>,
    drafts: &[WorkflowDraft],
    shared: &SharedConfig,
    broken: BrokenWorkflows,
    report: &Reporter,
) {
    // Only its scheduler knows an observed workflow's tasks.
    unresolved.retain(|need| {
        need.upstream.is_some() || !shared.observes(need.declared.split(&drafts[need.draft]).0)
    });
    if broken == BrokenWorkflows::Skip {
        let is_broken = |draft: &WorkflowDraft| report.is_broken(draft.file);
        let has_nameless = drafts.iter().any(|draft| draft.is_name_guessed && is_broken(draft));
        unresolved.retain(|need| !need.upstream.map_or(has_nameless, |at| is_broken(&drafts[at])));
    }
    for UnresolvedNeed { draft, upstream, declared } in unresolved {
        report.set_current_file(drafts[draft].file);
        report_unknown(&declared, draft, upstream, drafts, report);
    }
}

fn report_unknown(
    declared: &NamedTask,
    own: usize,
    upstream: Option<usize>,
    drafts: &[WorkflowDraft],
    report: &Reporter,
) {
    let (workflow, task) = declared.split(&drafts[own]);
    let workflows = drafts.iter().map(|draft| draft.workflow.name.as_str());
    let Some(upstream) = upstream.map(|at| &drafts[at]) else {
        let hint = report.suggest(
            workflow,
            workflows,
            "a workflow is a file under workflows/, or is listed under `sources` in landfall.yaml",
        );
        return report.error(declared.location, format!("no workflow named `{workflow}`"), hint);
    };
    if !upstream.is_complete {
        return;
    }
    let otherwise = if task.contains([',', ' ', '，']) {
        "write several tasks as a list: `needs: [a, b]`"
    } else {
        "write `task`, or `workflow/task` for a task of another workflow"
    };
    let hint = report.suggest(task, upstream.names.keys().map(String::as_str), otherwise);
    report.error(
        declared.location,
        format!("no task named `{task}` in workflow `{workflow}`"),
        hint,
    );
}

impl NamedTask {
    /// Returns the workflow and task names.
    fn split<'a>(&'a self, own: &'a WorkflowDraft) -> (&'a str, &'a str) {
        self.name.split_once('/').unwrap_or((&own.workflow.name, &self.name))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BrokenWorkflows {
    Reject,
    Skip,
}
