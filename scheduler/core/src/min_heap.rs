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
        while let Some((key, child)) = least_child(keys, gap) {
            (keys[gap], gap) = (key, child);
        }
        self.sift_up(gap, last);
        Some(least)
    }

    /// Like a pop and a push, but faster if `key` is again among the least. It must not be empty.
    #[inline]
    pub fn replace_least(&mut self, key: Key) {
        let (keys, mut gap) = (&mut self.0[..], 0);
        while let Some((least, child)) = least_child(keys, gap).filter(|child| child.0 < key) {
            (keys[gap], gap) = (least, child);
        }
        keys[gap] = key;
    }

    /// In no particular order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Key> {
        self.0.iter().copied()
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

/// Returns the key and the position of a node's least child.
#[inline]
fn least_child<Key: Copy + Ord>(keys: &[Key], parent: usize) -> Option<(Key, usize)> {
    let lesser =
        |one: (Key, usize), other: (Key, usize)| select_unpredictable(other.0 < one.0, other, one);
    let first = CHILDREN * parent + 1;
    let (key, child) = match *keys.get(first..)? {
        [a, b, c, d, ..] => lesser(lesser((a, 0), (b, 1)), lesser((c, 2), (d, 3))),
        ref children => children.iter().copied().zip(0..).reduce(lesser)?,
    };
    Some((key, first + child))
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
    fn keys_come_out_in_order_through_pushes_pops_and_replacements() {
        let (mut heap, mut sorted) = (MinHeap::default(), Vec::new());
        for step in 0..2000_u32 {
            let key = step.wrapping_mul(0x9E37_79B1) >> 24;
            heap.push(key);
            sorted.insert(sorted.partition_point(|&other| other > key), key);
            if key.is_multiple_of(3) {
                assert_eq!(heap.pop(), sorted.pop());
            }
            if key.is_multiple_of(7) && sorted.pop().is_some() {
                heap.replace_least(key / 2);
                sorted.insert(sorted.partition_point(|&other| other > key / 2), key / 2);
            }
        }
        sorted.reverse();
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| heap.pop())), sorted);
    }
}
