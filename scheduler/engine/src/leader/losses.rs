//! Backs off an instance whose attempts keep being lost, for example by crashing their worker.

use std::collections::HashMap;
use std::hash::{BuildHasher as _, RandomState};

use landfall_model::time::Millis;
use landfall_store::{Attempt, RunKey};

/// This many losses in a row may be bad luck, such as a rolling restart.
const LOSSES_BEFORE_BACKOFF: u32 = 3;
const MAX_DELAY: Millis = Millis::hours(1);

/// The number of consecutive lost attempts, by instance.
#[derive(Default)]
pub(crate) struct LossBackoff(HashMap<(RunKey, String), u32>);

impl LossBackoff {
    pub fn of(stored: Vec<(RunKey, String, u32)>) -> Self {
        Self(stored.into_iter().map(|(run, task, count)| ((run, task), count)).collect())
    }

    /// Records an attempt's end, and returns the delay before the next.
    pub fn record(&mut self, attempt: &Attempt, is_lost: bool) -> Millis {
        let instance = (attempt.run, attempt.task.clone());
        if !is_lost {
            self.0.remove(&instance);
            return Millis::ZERO;
        }
        let count = self.0.entry(instance).or_default();
        *count += 1;
        // Jitter separates the task that crashes a worker from those lost with it.
        delay(*count, RandomState::new().hash_one(attempt.id))
    }
}

fn delay(losses: u32, jitter: u64) -> Millis {
    let Some(doublings) = losses.checked_sub(LOSSES_BEFORE_BACKOFF + 1) else {
        return Millis::ZERO;
    };
    let max_delay = (Millis::seconds(1).0 << doublings.min(20)).min(MAX_DELAY.0);
    Millis(max_delay - (jitter % (max_delay as u64 / 2)) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_begins_at_the_fourth_loss_and_doubles_up_to_an_hour() {
        let seconds = [1, 3, 4, 5, 6, 16, 1000].map(|losses| delay(losses, 0).0 / 1000);
        assert_eq!(seconds, [0, 0, 1, 2, 4, 3600, 3600]);
        assert_eq!(delay(6, 1999), Millis(2001));
    }
}
