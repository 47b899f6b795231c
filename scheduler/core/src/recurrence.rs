//! Finds tasks that depend on their own earlier runs, directly or through other tasks.

use std::collections::HashMap;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;

use crate::workflow::{Definitions, Need};

/// `(workflow, task)`.
pub(crate) type TaskName<'a> = (&'a str, &'a str);

/// The tasks that need each other across periods.
pub(crate) struct Recurrences<'a> {
    /// Tasks on one cycle have the same number.
    cycles: HashMap<TaskName<'a>, usize>,
}

impl<'a> Recurrences<'a> {
    pub fn of(definitions: &'a Definitions) -> Self {
        let (mut graph, mut nodes) = (DiGraph::<TaskName<'a>, ()>::new(), HashMap::new());
        for (name, own) in &definitions.workflows {
            for dependent in &own.tasks {
                for need in &dependent.needs {
                    let upstream = match need {
                        Need::SameRun { task } => (&**name, &*own.tasks[*task].name),
                        Need::OtherRuns { workflow, task, .. } => (&**workflow, &**task),
                    };
                    let [from, to] = [upstream, (&**name, &*dependent.name)]
                        .map(|task| *nodes.entry(task).or_insert_with(|| graph.add_node(task)));
                    graph.add_edge(from, to, ());
                }
            }
        }
        let mut cycles = HashMap::new();
        for (number, cycle) in kosaraju_scc(&graph).into_iter().enumerate() {
            cycles.extend(cycle.into_iter().map(|node| (graph[node], number)));
        }
        Self { cycles }
    }

    /// Returns whether two different tasks depend on each other.
    pub fn share_cycle(&self, one: TaskName<'_>, other: TaskName<'_>) -> bool {
        self.cycles.get(&one).is_some_and(|cycle| self.cycles.get(&other) == Some(cycle))
    }
}
