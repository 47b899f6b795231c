//! Keeps each destination under its rate limits.

use std::collections::VecDeque;

use landfall_scheduler::time::{Millis, Moment};

use crate::channels::Limit;

/// The most requests under way to one destination, such as a mail server that many contacts share.
const MOST_AT_ONCE: usize = 4;

/// No limit looks further back than this.
pub(super) const MEMORY: Millis = Millis::minutes(1);

/// A request counts from when it starts until a window after it ends, since the service may have
/// counted it at any time in between.
#[derive(Debug, Default)]
pub(super) struct Throttle {
    under_way: usize,
    ends: VecDeque<Moment>,
    paused_until: Moment,
}

impl Throttle {
    pub fn try_start(&mut self, limits: &[Limit], now: Moment) -> bool {
        let has_room = |limit: &Limit| {
            let older = self.ends.partition_point(|end| *end + limit.per < now);
            self.under_way + self.ends.len() - older < limit.count as usize
        };
        let may_start = self.paused_until <= now
            && self.under_way < MOST_AT_ONCE
            && limits.iter().all(has_room);
        self.under_way += usize::from(may_start);
        may_start
    }

    pub fn end(&mut self, now: Moment) {
        self.under_way = self.under_way.saturating_sub(1);
        self.ends.insert(self.ends.partition_point(|end| *end <= now), now);
        self.ends.drain(..self.ends.partition_point(|end| *end + MEMORY < now));
    }

    pub fn pause(&mut self, until: Moment) {
        self.paused_until = self.paused_until.max(until);
    }
}
