//! The tables that are near one table in its lineage.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use landfall_app::use_cases::table_forecast::next_landings;
use landfall_scheduler::table_graph::{Direction, TableGraph, TableNode};
use landfall_web::{Graph, Node, Section};

use super::graph::{MAX_NODES_PER_STEP, add_placeholder, link_placeholders};
use super::landing;
use crate::links;
use crate::page_request::PageRequest;

/// Draws the tables within `steps` tasks of `focus`, each with the state of its next landing.
/// Also returns the list of omitted tables, if the visitor has asked for one.
pub fn around(
    request: &PageRequest,
    tables: &TableGraph,
    focus: &TableNode,
    steps: usize,
) -> (Graph, Option<Section>) {
    let (mut drawn, mut left_out) = (vec![focus], Vec::new());
    for direction in [Direction::Upstream, Direction::Downstream] {
        let mut frontier = vec![focus];
        for _ in 0..steps {
            // Each new table, with the drawn tables that lead to it.
            let mut found = BTreeMap::<&str, (&TableNode, Vec<&str>)>::new();
            for near in &frontier {
                for far in tables.neighbours(near, direction) {
                    if drawn.iter().all(|node| node.id != far.id) {
                        found.entry(&far.id).or_insert((far, Vec::new())).1.push(&near.id);
                    }
                }
            }
            let mut found = found.into_values();
            frontier = found.by_ref().take(MAX_NODES_PER_STEP).map(|(far, _)| far).collect();
            drawn.extend(&frontier);
            let (fars, nears): (Vec<_>, Vec<_>) = found.unzip();
            let nears: BTreeSet<&str> = nears.into_iter().flatten().collect();
            left_out.push((fars, nears, direction));
        }
    }
    let indexes: HashMap<&str, usize> = drawn.iter().map(|node| &*node.id).zip(0..).collect();
    let (next, mut graph) = (next_landings(request, drawn.iter().copied()), Graph::default());
    for (index, node) in drawn.iter().enumerate() {
        graph.nodes.push(Node {
            name: node.id.clone(),
            detail: node.last_writer().map_or(t!("no writer").to_owned(), ToString::to_string),
            href: Some(links::table(&node.id).href),
            state: next.get(&*node.id).map(landing::state),
            is_focus: index == 0,
            is_outside: node.writers.is_empty(),
        });
        let sources = tables.neighbours(node, Direction::Upstream).into_iter();
        graph.edges.extend(sources.filter_map(|source| Some((*indexes.get(&*source.id)?, index))));
    }
    let placeholders = left_out.into_iter().filter_map(|(fars, nears, direction)| {
        let omitted = fars.iter().map(|far| links::table(&far.id)).collect();
        let nears = nears.into_iter().map(|near| indexes[near]);
        add_placeholder(&mut graph, omitted, nears, direction == Direction::Downstream)
    });
    let placeholders = placeholders.collect();
    let list = link_placeholders(request, &mut graph, placeholders, t!("Table"));
    (graph, list)
}
