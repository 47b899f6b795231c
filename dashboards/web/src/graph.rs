//! A few dozen tasks and their dependencies, laid out in columns from left to right.

use askama::Template;

use crate::Badge;

const WIDTH: usize = 184;
const HEIGHT: usize = 46;
const COLUMN: usize = WIDTH + 52;
const ROW: usize = HEIGHT + 12;
/// Measured in Latin letters.
const MAX_LABEL_WIDTH: usize = 19;

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// `(upstream, downstream)` as indexes into `nodes`. Cycles are allowed.
    pub edges: Vec<(usize, usize)>,
}

#[derive(Default)]
pub struct Node {
    pub name: String,
    pub detail: String,
    pub href: Option<String>,
    pub state: Option<Badge>,
    pub is_focus: bool,
    /// Whether the node is in another workflow, or is a placeholder for omitted tasks.
    pub is_outside: bool,
}

#[derive(Template)]
#[template(path = "graph.html")]
pub(crate) struct Drawing<'a> {
    width: usize,
    height: usize,
    nodes: Vec<(&'a Node, usize, usize)>,
    edges: Vec<String>,
}

markup!(Drawing<'_>);

impl Graph {
    pub(crate) fn drawn(&self) -> Drawing<'_> {
        let columns = self.columns();
        let tallest = columns.iter().map(Vec::len).max().unwrap_or(0);
        let mut positions = vec![None::<(usize, usize)>; self.nodes.len()];
        for (column, mut nodes) in columns.iter().cloned().enumerate() {
            // Align each node with its upstream, which avoids most edge crossings.
            nodes.sort_by_cached_key(|&node| {
                let upstream = self.edges.iter().filter(|edge| edge.1 == node);
                let heights: Vec<_> =
                    upstream.filter_map(|edge| Some(positions[edge.0]?.1)).collect();
                heights.iter().sum::<usize>().checked_div(heights.len()).unwrap_or(usize::MAX)
            });
            let top = (tallest - nodes.len()) * ROW / 2;
            for (row, node) in nodes.into_iter().enumerate() {
                positions[node] = Some((2 + column * COLUMN, 2 + top + row * ROW));
            }
        }
        let positions: Vec<_> = positions.into_iter().flatten().collect();
        let edges = self.edges.iter().filter(|(from, to)| from != to).map(|&(from, to)| {
            let (x1, y1) = (positions[from].0 + WIDTH, positions[from].1 + HEIGHT / 2);
            let (x2, y2) = (positions[to].0, positions[to].1 + HEIGHT / 2);
            format!("M{x1} {y1}C{} {y1} {} {y2} {x2} {y2}", x1 + 30, x2.saturating_sub(30))
        });
        Drawing {
            width: (columns.len() * COLUMN + 4).saturating_sub(COLUMN - WIDTH),
            height: (tallest * ROW + 4).saturating_sub(ROW - HEIGHT),
            edges: edges.collect(),
            nodes: self.nodes.iter().zip(&positions).map(|(node, at)| (node, at.0, at.1)).collect(),
        }
    }

    /// Assigns columns: each node after its upstream, and as close as possible to its downstream.
    fn columns(&self) -> Vec<Vec<usize>> {
        let (mut depths, mut order) = (vec![None::<usize>; self.nodes.len()], Vec::new());
        let upstream =
            |node| self.edges.iter().filter(move |edge| edge.1 == node && edge.0 != node);
        loop {
            let mut unplaced = (0..depths.len()).filter(|&node| depths[node].is_none());
            let is_free = |&node: &usize| upstream(node).all(|edge| depths[edge.0].is_some());
            let Some(node) = unplaced.clone().find(is_free).or_else(|| unplaced.next()) else {
                break;
            };
            let deepest = upstream(node).filter_map(|edge| depths[edge.0]).max();
            depths[node] = Some(deepest.map_or(0, |depth| depth + 1));
            order.push(node);
        }
        let mut depths: Vec<usize> = depths.into_iter().flatten().collect();
        for &node in order.iter().rev() {
            let downstream = self.edges.iter().filter(|edge| edge.0 == node && edge.1 != node);
            if let Some(nearest) = downstream.map(|edge| depths[edge.1]).min() {
                depths[node] = depths[node].max(nearest.saturating_sub(1));
            }
        }
        let mut columns = vec![Vec::new(); depths.iter().max().map_or(0, |depth| depth + 1)];
        depths.iter().enumerate().for_each(|(node, &depth)| columns[depth].push(node));
        columns
    }
}

impl Node {
    fn short_name(&self) -> String {
        truncated(&self.name, MAX_LABEL_WIDTH)
    }

    fn short_detail(&self) -> String {
        truncated(&self.detail, MAX_LABEL_WIDTH + if self.state.is_some() { 2 } else { 4 })
    }
}

fn truncated(text: &str, mut width_left: usize) -> String {
    for (at, character) in text.char_indices() {
        match width_left.checked_sub(if character.len_utf8() > 2 { 2 } else { 1 }) {
            Some(left) => width_left = left,
            None => return format!("{}…", &text[..at]),
        }
    }
    text.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn columns(nodes: usize, edges: &[(usize, usize)]) -> Vec<Vec<usize>> {
        let nodes = (0..nodes).map(|_| Node::default()).collect();
        Graph { nodes, edges: edges.to_vec() }.columns()
    }

    #[test]
    fn a_late_input_stands_beside_the_other_inputs_of_its_task() {
        assert_eq!(columns(4, &[(0, 1), (1, 2), (3, 2)]), [vec![0], vec![1, 3], vec![2]]);
    }

    #[test]
    fn tasks_that_need_their_own_or_each_others_past_are_all_placed() {
        assert_eq!(columns(3, &[(0, 0), (0, 1), (1, 2), (2, 1)]), [[0], [1], [2]]);
    }
}
