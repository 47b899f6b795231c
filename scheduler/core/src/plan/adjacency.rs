//! The edges of a graph in one direction, packed into two arrays.

use super::InstanceId;
use crate::prefetch::prefetch;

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
    pub fn prefetch(&self, instance: InstanceId) {
        prefetch(&self.starts, instance.index());
    }

    /// An instance's first two targets or, where it has fewer, those that follow. That is enough for
    /// a prefetch, and needs no branch on their number.
    #[inline]
    pub fn first_two(&self, instance: InstanceId) -> Option<&[InstanceId; 2]> {
        self.targets[self.starts[instance.index()] as usize..].first_chunk()
    }

    #[inline]
    pub fn of(&self, instance: InstanceId) -> &[InstanceId] {
        let index = instance.index();
        &self.targets[self.starts[index] as usize..self.starts[index + 1] as usize]
    }
}
