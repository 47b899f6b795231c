//! A priority queue for the small keys of the dispatcher and the simulation.
//!
//! Removing the minimum is a chain of dependent loads, one for each level. With four children to a
//! node the chain is half as long as in the standard library's heap.

use std::hint::select_unpredictable;

const CHILDREN: usize = 4;

#[derive(Debug)]
pub struct MinHeap<Key>(Vec<Key>);

impl<Key: Copy + Ord> MinHeap<Key> {
    #[inline]
    pub fn peek(&self) -> Option<Key> {
        self.0.first().copied()
    }

    #[inline]
    pub fn push(&mut self, key: Key) {
        self.0.push(key);
        self.sift_up(self.0.len() - 1, key);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Key> {
        let last = self.0.pop()?;
        let Some(least) = self.peek() else { return Some(last) };
        // The last key nearly always belongs near the bottom, so the gap moves all the way down.
        let (keys, mut gap) = (&mut self.0[..], 0);
        let lesser = |one: (Key, usize), other: (Key, usize)| {
            select_unpredictable(other.0 < one.0, other, one)
        };
        while let Some(children) = keys.get(CHILDREN * gap + 1..).filter(|rest| !rest.is_empty()) {
            let (key, child) = match *children {
                [a, b, c, d, ..] => lesser(lesser((a, 0), (b, 1)), lesser((c, 2), (d, 3))),
                _ => children.iter().copied().zip(0..).fold((children[0], 0), lesser),
            };
            keys[gap] = key;
            gap = CHILDREN * gap + 1 + child;
        }
        self.sift_up(gap, last);
        Some(least)
    }

    /// In no particular order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Key> {
        self.0.iter().copied()
    }

    pub fn retain(&mut self, keep: impl FnMut(&Key) -> bool) {
        self.0.retain(keep);
        (1..self.0.len()).for_each(|position| self.sift_up(position, self.0[position]));
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    fn sift_up(&mut self, mut gap: usize, key: Key) {
        let keys = &mut self.0[..];
        while gap > 0 && key < keys[(gap - 1) / CHILDREN] {
            keys[gap] = keys[(gap - 1) / CHILDREN];
            gap = (gap - 1) / CHILDREN;
        }
        keys[gap] = key;
    }
}

impl<Key> Default for MinHeap<Key> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// Not derived, so that `clone_from` reuses the allocation.
impl<Key: Clone> Clone for MinHeap<Key> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }

    fn clone_from(&mut self, source: &Self) {
        self.0.clone_from(&source.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_out_in_order_through_pushes_pops_and_removals() {
        let (mut heap, mut sorted) = (MinHeap::default(), Vec::new());
        for step in 0..2000_u32 {
            let key = step.wrapping_mul(0x9E37_79B1) >> 24;
            heap.push(key);
            sorted.insert(sorted.partition_point(|&other| other > key), key);
            if key.is_multiple_of(3) {
                assert_eq!(heap.pop(), sorted.pop());
            }
            if step.is_multiple_of(300) {
                heap.retain(|other| !other.is_multiple_of(7));
                sorted.retain(|other| !other.is_multiple_of(7));
            }
        }
        sorted.reverse();
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| heap.pop())), sorted);
    }
}
