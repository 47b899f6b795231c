//! Finds dependency cycles, within a workflow or across several.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{EdgeReference, NodeIndex};
use petgraph::visit::{EdgeFiltered, EdgeRef};

use super::links::{Link, TaskGraph};
use super::workflow::WorkflowDraft;
use crate::report::Reporter;

const MAX_SHOWN_TASKS: usize = 20;

type Edge<'a> = EdgeReference<'a, Link>;

pub(super) fn check(graph: &TaskGraph, drafts: &[WorkflowDraft], report: &Reporter) {
    let offset = |edge: Edge| edge.weight().window.offset;
    let mut cycles = find(graph, |edge| offset(edge) == 0, |_| true);
    // Depending on past runs ends at the first run, but a cycle through future runs never ends.
    cycles.extend(find(graph, |_| true, |edge| offset(edge) > 0));
    for cycle in cycles {
        let first = graph[cycle[0].source()].draft;
        let is_local = cycle.iter().all(|edge| graph[edge.source()].draft == first);
        let label = |node: NodeIndex| match is_local {
            true => drafts[first].tasks[graph[node].task].task.name.clone(),
            false => graph[node].label(drafts),
        };
        // Report the cycle in each workflow on it, starting from one of that workflow's tasks.
        let starts: BTreeMap<_, _> = cycle
            .iter()
            .enumerate()
            .rev()
            .map(|(at, edge)| (graph[edge.source()].draft, at))
            .collect();
        for (draft, start) in starts {
            let edges = cycle[start..].iter().chain(&cycle[..start]);
            let mut path: Vec<_> =
                edges.take(MAX_SHOWN_TASKS).map(|edge| label(edge.source())).collect();
            if cycle.len() > MAX_SHOWN_TASKS {
                path.push(format!("({} more)", cycle.len() - MAX_SHOWN_TASKS));
            }
            path.push(label(cycle[start].source()));
            report.set_current_file(drafts[draft].file);
            let by_table = cycle[start..]
                .iter()
                .chain(&cycle[..start])
                .find_map(|edge| Some((label(edge.source()), edge.weight().table.as_ref()?)));
            let hint = match by_table {
                Some((task, table)) => format!(
                    "`{task}` waits for the writer of `{table}`; if it reads what the run before \
                     wrote, add `{{table: {table}, offset: -1}}` to its `needs`"
                ),
                None => "each needs the next; remove one of these, or let it need the run before, \
                         as `{task: NAME, offset: -1}`"
                    .to_owned(),
            };
            let message = format!("dependency cycle: {}", path.join(" -> "));
            report.error(cycle[start].weight().location, message, hint);
        }
    }
}

/// Returns, per strongly connected component of `followed` edges, a shortest cycle through the
/// first edge that satisfies `opens`.
fn find<'a>(
    graph: &'a TaskGraph,
    followed: impl Fn(Edge) -> bool,
    opens: impl Fn(Edge) -> bool,
) -> Vec<Vec<Edge<'a>>> {
    let mut component_of = vec![0; graph.node_count()];
    for (component, nodes) in
        kosaraju_scc(&EdgeFiltered::from_fn(graph, &followed)).iter().enumerate()
    {
        nodes.iter().for_each(|node| component_of[node.index()] = component);
    }
    let is_inner = |edge: &Edge| {
        followed(*edge)
            && component_of[edge.source().index()] == component_of[edge.target().index()]
    };
    let mut components = HashSet::new();
    let openings = graph.edge_references().filter(|edge| is_inner(edge) && opens(*edge));
    let cycles = openings
        .filter(|edge| components.insert(component_of[edge.source().index()]))
        .map(|opening| {
            let mut reached_by = HashMap::from([(opening.target(), opening)]);
            let mut queue = VecDeque::from([opening.target()]);
            while let Some(node) = queue.pop_front() {
                for edge in graph.edges(node).filter(is_inner) {
                    reached_by.entry(edge.target()).or_insert_with(|| {
                        queue.push_back(edge.target());
                        edge
                    });
                }
            }
            let back =
                |edge: &Edge| (edge.id() != opening.id()).then(|| reached_by[&edge.source()]);
            let mut cycle: Vec<_> =
                std::iter::successors(Some(reached_by[&opening.source()]), back).collect();
            cycle.reverse();
            cycle
        });
    cycles.collect()
}
