//! A manifest's nodes, and the order in which dbt runs them.

use std::collections::{BTreeMap, HashMap};
use std::sync::OnceLock;

use landfall_scheduler::workflow::Sla;

#[derive(Debug, Default)]
pub(super) struct Graph {
    /// Sorted. They include the sources, which are only named as parents.
    pub ids: Vec<String>,
    pub nodes: Vec<Node>,
    /// Parents come before their children.
    order: Vec<usize>,
    /// By node: the tests that it waits for under `dbt build`.
    gates: OnceLock<Vec<Vec<usize>>>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Node {
    /// `None` for what dbt never runs, such as a source, or an ephemeral or disabled model.
    pub kind: Option<Kind>,
    pub sla: Option<Sla>,
    pub owner: Option<String>,
    pub parents: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Model,
    Seed,
    Snapshot,
    Test,
    UnitTest,
}

impl Kind {
    pub fn named(resource_type: &str) -> Option<Self> {
        Some(match resource_type {
            "model" => Self::Model,
            "seed" => Self::Seed,
            "snapshot" => Self::Snapshot,
            "test" => Self::Test,
            "unit_test" => Self::UnitTest,
            _ => return None,
        })
    }

    pub fn of(id: &str) -> Option<Self> {
        Self::named(id.split('.').next()?)
    }
}

pub(super) fn package_of(id: &str) -> &str {
    id.split('.').nth(1).filter(|name| !name.is_empty()).unwrap_or("dbt")
}

impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        self.ids == other.ids && self.nodes == other.nodes
    }
}

impl Graph {
    /// Takes each node with its parents' ids. The error is the id of a node on a cycle.
    pub fn new(mut nodes: BTreeMap<String, (Node, Vec<String>)>) -> Result<Self, String> {
        let parents = nodes.values().flat_map(|(_, parents)| parents);
        for id in parents.filter(|&id| !nodes.contains_key(id)).cloned().collect::<Vec<_>>() {
            nodes.entry(id).or_default();
        }
        let mut graph = Self { ids: nodes.keys().cloned().collect(), ..Self::default() };
        for (mut node, parents) in nodes.into_values() {
            node.parents = parents.iter().filter_map(|id| graph.position(id)).collect();
            node.parents.sort_unstable();
            node.parents.dedup();
            graph.nodes.push(node);
        }
        let parents: Vec<&[usize]> = graph.nodes.iter().map(|node| &node.parents[..]).collect();
        graph.order = parents_first(&parents).map_err(|node| graph.ids[node].clone())?;
        Ok(graph)
    }

    pub fn position(&self, id: &str) -> Option<usize> {
        self.ids.binary_search_by(|own| own.as_str().cmp(id)).ok()
    }

    pub fn node(&self, id: &str) -> Option<&Node> {
        Some(&self.nodes[self.position(id)?])
    }

    /// Returns, for each of the nodes that one invocation runs, those of them that it waits for.
    /// As in dbt, an edge passes through whatever is not run.
    pub fn edges(&self, is_run: impl Fn(&str) -> bool, is_build: bool) -> HashMap<&str, Vec<&str>> {
        let is_run: Vec<bool> = self.ids.iter().map(|id| is_run(id)).collect();
        let mut waits: Vec<Vec<usize>> = vec![Vec::new(); self.ids.len()];
        for &node in &self.order {
            let mut own = Vec::new();
            for &parent in &self.nodes[node].parents {
                match is_run[parent] {
                    true => own.push(parent),
                    false => own.extend(&waits[parent]),
                }
            }
            if is_build {
                let gates = &self.gates.get_or_init(|| self.find_gates())[node];
                own.extend(gates.iter().filter(|&&test| is_run[test]));
            }
            own.sort_unstable();
            own.dedup();
            waits[node] = own;
        }
        // `dbt build` runs a unit test just before its model.
        let is_early =
            |node: usize| is_build && is_run[node] && self.nodes[node].kind == Some(Kind::UnitTest);
        let early = (0..self.ids.len()).filter(|&node| is_early(node));
        let early: Vec<_> =
            early.filter_map(|test| Some((test, *self.nodes[test].parents.first()?))).collect();
        for &(test, model) in &early {
            waits[test] = waits[model].clone();
        }
        early.into_iter().for_each(|(test, model)| waits[model].push(test));
        let id = |node: usize| self.ids[node].as_str();
        let run = waits.into_iter().enumerate().filter(|&(node, _)| is_run[node]);
        run.map(|(node, waits)| (id(node), waits.into_iter().map(id).collect())).collect()
    }

    /// A test holds back each node that is downstream of all that it tests. Only the first such
    /// nodes are listed, since the others wait for those.
    fn find_gates(&self) -> Vec<Vec<usize>> {
        let count = self.ids.len();
        let is_test =
            |node: usize| matches!(Kind::of(&self.ids[node]), Some(Kind::Test | Kind::UnitTest));
        let (mut children, mut gates) = (vec![Vec::new(); count], vec![Vec::new(); count]);
        for node in (0..count).filter(|&node| !is_test(node)) {
            self.nodes[node].parents.iter().for_each(|&parent| children[parent].push(node));
        }
        for (test, node) in self.nodes.iter().enumerate() {
            match (node.kind, &node.parents[..]) {
                (Some(Kind::Test), &[tested]) => {
                    children[tested].iter().for_each(|&child| gates[child].push(test));
                }
                (Some(Kind::Test), tested) => {
                    // By node: how many of the tested nodes it is downstream of.
                    let mut reached = HashMap::<usize, usize>::new();
                    for (round, &start) in tested.iter().enumerate() {
                        let mut unvisited = children[start].clone();
                        let mut seen = vec![false; count];
                        while let Some(next) = unvisited.pop() {
                            if !std::mem::replace(&mut seen[next], true) {
                                let own = reached.entry(next).or_default();
                                *own += usize::from(*own == round);
                                unvisited.extend(&children[next]);
                            }
                        }
                    }
                    let is_held = |node: &usize| reached.get(node) == Some(&tested.len());
                    for &held in reached.keys().filter(|node| is_held(node)) {
                        gates[held].extend(
                            (!self.nodes[held].parents.iter().any(is_held)).then_some(test),
                        );
                    }
                }
                _ => {}
            }
        }
        gates
    }
}

/// Sorts nodes by depth, so that each follows its parents. The error is a node on a cycle.
/// petgraph's `toposort` would not put the deepest nodes last, which a run's steps rely on.
pub(super) fn parents_first(parents: &[&[usize]]) -> Result<Vec<usize>, usize> {
    let mut children = vec![Vec::new(); parents.len()];
    for (node, own) in parents.iter().enumerate() {
        own.iter().for_each(|&parent| children[parent].push(node));
    }
    let mut unmet: Vec<usize> = parents.iter().map(|own| own.len()).collect();
    let mut order: Vec<usize> = (0..parents.len()).filter(|&node| unmet[node] == 0).collect();
    let mut next = 0;
    while let Some(&node) = order.get(next) {
        next += 1;
        for &child in &children[node] {
            unmet[child] -= 1;
            order.extend((unmet[child] == 0).then_some(child));
        }
    }
    let Some(stuck) = unmet.iter().position(|&count| count > 0) else { return Ok(order) };
    // A walk through unsorted parents that is as long as the graph ends on a cycle.
    let step =
        |node: usize, _| parents[node].iter().copied().find(|&own| unmet[own] > 0).unwrap_or(node);
    Err((0..parents.len()).fold(stuck, step))
}
