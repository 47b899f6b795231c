//! Joins the items of a run-time list to the task that has the list.

use std::collections::HashSet;

use super::recording::{Attempt, Ending, Recording};

impl Recording<'_> {
    /// Makes the list one step from its first item's start, so that more items count as a longer
    /// run. If a failed item held it up, it waits for its items instead, and that item is the cause.
    pub(super) fn join_items(&mut self, list: usize, mut items: Vec<usize>, limit: Option<u32>) {
        let (own, mut upstream) =
            (HashSet::<&usize>::from_iter(&items), self.instances[list].upstream.clone());
        upstream.retain(|parent| !own.contains(parent));
        let start = |item: usize| Some(self.instances[item].attempts.first()?.start);
        items.sort_by_key(|&item| (start(item).is_none(), start(item)));
        let first_start = items.first().and_then(|&item| start(item));
        let mut ends = Vec::from_iter(
            items.iter().filter_map(|&item| Some((self.instances[item].done_at()?, item))),
        );
        ends.sort_unstable();
        for (place, &item) in items.iter().enumerate() {
            // Past the limit, an item waits for an earlier one to end.
            let earlier = limit.and_then(|limit| ends.get(place.checked_sub(limit as usize)?));
            let earlier = earlier.map(|&(_, earlier)| earlier).filter(|&earlier| earlier != item);
            self.instances[item].upstream.extend(upstream.iter().copied().chain(earlier));
        }
        let has_failure =
            ends.last().is_some_and(|&(_, last)| self.instances[last].first_failure().is_some());
        let list = &mut self.instances[list];
        match (list.attempts.last_mut(), first_start) {
            (Some(last), Some(start)) if last.ending == Ending::Succeeded && !has_failure => {
                (*last, list.upstream) =
                    (Attempt::new(start.min(last.start), last.end, last.ending), upstream);
            }
            _ => list.upstream.extend(items),
        }
    }
}
