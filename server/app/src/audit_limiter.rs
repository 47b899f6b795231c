//! Limits audit entries for unauthenticated callers, who could otherwise fill the disk.

use std::sync::{Mutex, PoisonError};

use landfall_model::time::{Millis, Moment};

const MAX_ANONYMOUS_PER_MINUTE: u32 = 60;

#[derive(Default)]
pub(crate) struct AuditLimiter(Mutex<Minute>);

#[derive(Default)]
struct Minute {
    started_at: Moment,
    recorded: u32,
    dropped: u64,
}

impl AuditLimiter {
    /// If the limit allows another entry, returns how many were dropped since the last.
    pub fn take(&self, now: Moment) -> Option<u64> {
        let mut minute = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !(Millis::ZERO..Millis::minutes(1)).contains(&(now - minute.started_at)) {
            (minute.started_at, minute.recorded) = (now, 0);
        }
        if minute.recorded == MAX_ANONYMOUS_PER_MINUTE {
            minute.dropped += 1;
            return None;
        }
        minute.recorded += 1;
        Some(std::mem::take(&mut minute.dropped))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anonymous_requests_over_the_limit_are_counted_but_not_written() {
        let limiter = AuditLimiter::default();
        let written = (0..100).filter_map(|at| limiter.take(Moment(at))).count();
        assert_eq!(written, 60);
        assert_eq!(limiter.take(Moment(60_000)), Some(40));
        assert_eq!(limiter.take(Moment(60_001)), Some(0));
    }
}
