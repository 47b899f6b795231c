//! Tells whether one task is upstream of another, in time proportional to the project's size.
//!
//! A depth-first search ranks the tasks, upstream first. What a task reaches has ranks in a known
//! range, which ends most searches at once.

use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;

use super::links::TaskGraph;

/// All searches together take at most this many steps for each task and dependency.
const STEPS_PER_ITEM: usize = 100;
const LEAST_STEPS: usize = 5_000_000;

pub(super) struct Paths {
    /// By task, those that it needs in the matching runs.
    upstream: Vec<Vec<usize>>,
    ranks: Vec<Ranks>,
    /// By task, the number of the last search that visited it.
    visited: Vec<u32>,
    searches: u32,
    steps_left: usize,
}

#[derive(Clone, Copy, Default)]
struct Ranks {
    own: usize,
    /// Every task ranked from here to `own` is upstream.
    certain_from: usize,
    /// No task ranked lower is upstream.
    possible_from: usize,
}

impl Paths {
    pub fn new(graph: &TaskGraph) -> Self {
        let count = graph.node_count();
        let mut upstream = vec![Vec::new(); count];
        for edge in graph.edge_references().filter(|edge| edge.weight().window.offset == 0) {
            upstream[edge.source().index()].push(edge.target().index());
        }
        let (mut ranks, mut is_seen) = (vec![Ranks::default(); count], vec![false; count]);
        let mut next_rank = 0;
        // Starting from tasks that nothing needs makes the certain ranges wide.
        let mut is_needed = vec![false; count];
        upstream.iter().flatten().for_each(|&task| is_needed[task] = true);
        for root in (0..count).filter(|&task| !is_needed[task]).chain(0..count) {
            let mut stack = Vec::new();
            if !std::mem::replace(&mut is_seen[root], true) {
                stack.push((root, 0, next_rank));
            }
            while let Some((task, edge, certain_from)) = stack.pop() {
                if let Some(&next) = upstream[task].get(edge) {
                    stack.push((task, edge + 1, certain_from));
                    if !std::mem::replace(&mut is_seen[next], true) {
                        stack.push((next, 0, next_rank));
                    }
                    continue;
                }
                let lowest = upstream[task].iter().map(|&next| ranks[next].possible_from);
                let possible_from = lowest.fold(certain_from, usize::min);
                ranks[task] = Ranks { own: next_rank, certain_from, possible_from };
                next_rank += 1;
            }
        }
        let steps_left = LEAST_STEPS.max(STEPS_PER_ITEM * (count + graph.edge_count()));
        Self { upstream, ranks, visited: vec![0; count], searches: 0, steps_left }
    }

    /// A task ranks above all that are upstream of it.
    pub fn rank(&self, task: NodeIndex) -> usize {
        self.ranks[task.index()].own
    }

    /// Whether either task is upstream of the other. `None` once the steps are used up.
    pub fn connects(&mut self, one: NodeIndex, other: NodeIndex) -> Option<bool> {
        let start = if self.rank(one) > self.rank(other) { one } else { other };
        let wanted = self.rank(one).min(self.rank(other));
        self.searches += 1;
        let mut stack = vec![start.index()];
        while let Some(task) = stack.pop() {
            let Ranks { own, certain_from, possible_from } = self.ranks[task];
            if wanted > own || wanted < possible_from {
                continue;
            }
            if wanted >= certain_from {
                return Some(true);
            }
            self.steps_left = self.steps_left.checked_sub(1 + self.upstream[task].len())?;
            for &next in &self.upstream[task] {
                if self.ranks[next].own == wanted {
                    return Some(true);
                }
                if std::mem::replace(&mut self.visited[next], self.searches) != self.searches {
                    stack.push(next);
                }
            }
        }
        Some(false)
    }

    /// Counts other work against the same limit.
    pub fn count_step(&mut self) -> Option<()> {
        self.steps_left.checked_sub(1).map(|left| self.steps_left = left)
    }
}
