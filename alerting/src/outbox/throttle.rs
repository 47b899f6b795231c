//! Keeps each destination under its rate limits.

use std::collections::VecDeque;

use landfall_model::time::{Millis, Moment};

use crate::channels::RateLimit;

/// Per destination, such as a mail server that many contacts share.
const MAX_CONCURRENT_REQUESTS: usize = 4;

/// The longest window of any rate limit.
pub(super) const MAX_WINDOW: Millis = Millis::minutes(1);

/// A request counts from when it starts until a window after it ends, since the service may have
/// counted it at any time in between.
#[derive(Debug, Default)]
pub(super) struct Throttle {
    in_flight: usize,
    ends: VecDeque<Moment>,
    paused_until: Moment,
}

impl Throttle {
    pub fn try_start(&mut self, limits: &[RateLimit], now: Moment) -> bool {
        let has_room = |limit: &RateLimit| {
            let older = self.ends.partition_point(|end| *end + limit.per < now);
            self.in_flight + self.ends.len() - older < limit.count as usize
        };
        let may_start = self.paused_until <= now
            && self.in_flight < MAX_CONCURRENT_REQUESTS
            && limits.iter().all(has_room);
        self.in_flight += usize::from(may_start);
        may_start
    }

    pub fn end(&mut self, now: Moment) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.ends.insert(self.ends.partition_point(|end| *end <= now), now);
        self.ends.drain(..self.ends.partition_point(|end| *end + MAX_WINDOW < now));
    }

    pub fn pause(&mut self, until: Moment) {
        self.paused_until = self.paused_until.max(until);
    }
}
