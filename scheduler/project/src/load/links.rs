//! Finds the tasks that each entry of `needs` names, and joins all tasks in one graph.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use landfall_scheduler::workflow::{Need, Window};
use petgraph::graph::{DiGraph, NodeIndex};

use super::task::Want;
use super::workflow::Draft;
use crate::report::{Place, Report};

const MOST_LINKS: usize = 2_000_000;

/// Edges lead from a task to those that it needs.
pub(super) type TaskGraph = DiGraph<TaskAt, Link>;

/// A task, by its draft's position and its own.
#[derive(Clone, Copy)]
pub(super) struct TaskAt {
    pub draft: usize,
    pub task: usize,
}

pub(super) struct Link {
    pub window: Window,
    pub place: Place,
}

impl TaskAt {
    pub fn label(self, drafts: &[Draft]) -> String {
        let draft = &drafts[self.draft];
        format!("{}/{}", draft.workflow.name, draft.tasks[self.task].task.name)
    }
}

enum Target {
    Tasks {
        draft: usize,
        tasks: Range<usize>,
    },
    /// In a file that cannot be read, whose last good version may have the task.
    Unchecked(Need),
}

/// Fills in every task's `needs`.
pub(super) fn resolve(drafts: &mut [Draft], report: &Report) -> TaskGraph {
    let mut graph = TaskGraph::default();
    let mut first_nodes = Vec::new();
    for (draft, Draft { tasks, .. }) in drafts.iter().enumerate() {
        first_nodes.push(graph.node_count());
        for task in 0..tasks.len() {
            graph.add_node(TaskAt { draft, task });
        }
    }
    let workflows: BTreeMap<String, usize> =
        drafts.iter().enumerate().map(|(at, draft)| (draft.workflow.name.clone(), at)).collect();
    let mut links = 0;
    for from in graph.node_indices() {
        let TaskAt { draft: own, task } = graph[from];
        report.check(drafts[own].file);
        let (mut needs, mut seen) = (Vec::new(), HashSet::new());
        for want in std::mem::take(&mut drafts[own].tasks[task].wants) {
            let (window, place) = (want.window, want.place);
            let (draft, tasks) = match find(&want, own, drafts, &workflows, report) {
                Some(Target::Tasks { draft, tasks }) => (draft, tasks),
                Some(Target::Unchecked(need)) => {
                    needs.push(need);
                    continue;
                }
                None => continue,
            };
            if links + tasks.len() > MOST_LINKS {
                let hint =
                    "between two large `for_each`s, put one task that needs all of the first";
                report.error(place, "the project has more than 2,000,000 dependencies", hint);
                continue;
            }
            links += tasks.len();
            for task in tasks.filter(|task| seen.insert((draft, *task, window))) {
                graph.add_edge(
                    from,
                    NodeIndex::new(first_nodes[draft] + task),
                    Link { window, place },
                );
                needs.push(match draft == own && window == Window::default() {
                    true => Need::SameRun { task },
                    false => Need::OtherRuns {
                        workflow: drafts[draft].workflow.name.clone(),
                        task: drafts[draft].tasks[task].task.name.clone(),
                        window,
                    },
                });
            }
        }
        drafts[own].tasks[task].task.needs = needs;
    }
    graph
}

fn find(
    want: &Want,
    own: usize,
    drafts: &[Draft],
    workflows: &BTreeMap<String, usize>,
    report: &Report,
) -> Option<Target> {
    let own_name = drafts[own].workflow.name.as_str();
    let (workflow, task) = want.name.split_once('/').unwrap_or((own_name, &want.name));
    let Some(&draft) =
        workflows.get(workflow).map(|at| if workflow == own_name { &own } else { at })
    else {
        let names = workflows.keys().map(String::as_str);
        let hint = report.suggest(workflow, names, "a workflow is a file under workflows/");
        report.error(want.place, format!("no workflow named `{workflow}`"), hint);
        return None;
    };
    let upstream = &drafts[draft];
    if let Some(tasks) = upstream.names.get(task) {
        return Some(Target::Tasks { draft, tasks: tasks.clone() });
    }
    if !upstream.is_complete {
        let (workflow, task) = (workflow.to_owned(), task.to_owned());
        return Some(Target::Unchecked(Need::OtherRuns { workflow, task, window: want.window }));
    }
    let hint = if task.contains([',', ' ', '，']) {
        "write several tasks as a list: `needs: [a, b]`".to_owned()
    } else if workflows.contains_key(task) {
        format!("that is a workflow; name one of its tasks, as `{task}/TASK`")
    } else {
        let names = upstream.names.keys().map(String::as_str);
        report.suggest(task, names, "write `task`, or `workflow/task` for another workflow's")
    };
    report.error(want.place, format!("no task named `{task}` in workflow `{workflow}`"), hint);
    None
}
