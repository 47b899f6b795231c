//! The ready instances of one lane, the most urgent first.
//!
//! A long queue has thousands of instances of a few low ranks, and those of one rank mostly arrive
//! in order. They wait in a list, and only the first of each list is in the heap.

use std::collections::VecDeque;

use super::urgency::Urgency;
use crate::min_heap::MinHeap;

/// Ranks share the lists by their remainder.
const LISTS: usize = 64;
/// A queue that has never been this long has no lists, since a plan may have thousands of lanes.
const MIN_LENGTH_FOR_LISTS: usize = 32;

#[derive(Debug, Default)]
pub(super) struct ReadyQueue {
    heap: MinHeap<Urgency>,
    /// Each is in ascending order, of one rank, and its first is also in the heap.
    lists: Vec<VecDeque<Urgency>>,
    length: usize,
}

impl ReadyQueue {
    #[inline]
    pub fn peek(&self) -> Option<Urgency> {
        self.heap.peek()
    }

    #[inline]
    pub fn push(&mut self, key: Urgency) {
        self.length += 1;
        if self.length >= MIN_LENGTH_FOR_LISTS {
            self.lists.resize_with(LISTS, VecDeque::new);
            let list = &mut self.lists[list_of(key)];
            match list.back() {
                Some(&last) if last.rank_bits() == key.rank_bits() && last <= key => {
                    return list.push_back(key);
                }
                _ if list.len() > 1 => {}
                // A list of one saves nothing, so the new key takes it over.
                _ => {
                    list.clear();
                    list.push_back(key);
                }
            }
        }
        self.heap.push(key);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Urgency> {
        let least = self.peek()?;
        self.length -= 1;
        if let Some(list) = self.lists.get_mut(list_of(least))
            && list.front() == Some(&least)
        {
            list.pop_front();
            if let Some(&next) = list.front() {
                self.heap.replace_least(next);
                return Some(least);
            }
        }
        self.heap.pop()
    }

    pub fn len(&self) -> usize {
        self.length
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = Urgency> {
        self.heap.iter().chain(self.lists.iter().flat_map(|list| list.iter().skip(1).copied()))
    }

    pub fn retain(&mut self, keep: impl FnMut(&Urgency) -> bool) {
        let kept = Vec::from_iter(self.iter().filter(keep));
        self.clear();
        kept.into_iter().for_each(|key| self.push(key));
    }

    pub fn clear(&mut self) {
        self.heap.clear();
        self.lists.iter_mut().for_each(VecDeque::clear);
        self.length = 0;
    }
}

#[inline]
fn list_of(key: Urgency) -> usize {
    key.rank_bits() as usize % LISTS
}

/// Not derived, so that `clone_from` reuses the allocations.
impl Clone for ReadyQueue {
    fn clone(&self) -> Self {
        Self { heap: self.heap.clone(), lists: self.lists.clone(), length: self.length }
    }

    fn clone_from(&mut self, source: &Self) {
        self.clear();
        self.heap.clone_from(&source.heap);
        if !source.lists.is_empty() {
            self.lists.clone_from(&source.lists);
        }
        self.length = source.length;
    }
}

#[cfg(test)]
mod tests {
    use landfall_model::time::Moment;

    use super::*;
    use crate::plan::InstanceId;

    #[test]
    fn keys_come_out_in_order_with_ties_late_arrivals_and_ranks_that_share_a_list() {
        let (mut queue, mut sorted) = (ReadyQueue::default(), Vec::new());
        for step in 0..6000_u32 {
            let random = step.wrapping_mul(0x9E37_79B1) >> 12;
            let rank = [0, 1, 1, 1, 1 + LISTS as u32, random % 300][random as usize % 6];
            let since = Moment(i64::from(step / 8) - i64::from(random % 7 / 6) * 20);
            let key = Urgency::new(rank, since, random % 5, InstanceId(random % 5));
            queue.push(key);
            sorted.insert(sorted.partition_point(|&other| other > key), key);
            // The queue grows and empties by turns.
            for _ in 0..if step % 1000 < 600 { step % 2 } else { 3 } {
                assert_eq!(queue.pop(), sorted.pop());
            }
            if step % 450 == 0 {
                queue.retain(|other| other.instance().0 != 3);
                sorted.retain(|other| other.instance().0 != 3);
            }
            if step % 170 == 0 {
                let mut copy = ReadyQueue::default();
                (0..100).for_each(|_| copy.push(key));
                copy.clone_from(&queue);
                queue = copy;
            }
            assert_eq!((queue.len(), queue.iter().count()), (sorted.len(), sorted.len()));
        }
        sorted.reverse();
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| queue.pop())), sorted);
    }
}
