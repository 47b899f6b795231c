//! The edges of a graph in one direction, packed into two arrays.

use super::InstanceId;

#[derive(Clone, Debug)]
pub(crate) struct Adjacency {
    starts: Vec<u32>,
    targets: Vec<InstanceId>,
}

impl Adjacency {
    pub fn new(count: usize, mut edges: Vec<(InstanceId, InstanceId)>) -> Self {
        edges.sort_unstable();
        edges.dedup();
        let mut starts = vec![0; count + 1];
        for (from, _) in &edges {
            starts[from.index() + 1] += 1;
        }
        for index in 0..count {
            starts[index + 1] += starts[index];
        }
        Self { starts, targets: edges.iter().map(|&(_, to)| to).collect() }
    }

    #[inline]
    pub fn of(&self, instance: InstanceId) -> &[InstanceId] {
        let index = instance.index();
        &self.targets[self.starts[index] as usize..self.starts[index + 1] as usize]
    }
}
