//! Slows down an instance that is lost again and again, as one is that brings down its worker.

use std::collections::HashMap;
use std::hash::{BuildHasher as _, RandomState};

use landfall_scheduler::time::Millis;
use landfall_store::{Attempt, RunKey};

/// This many losses in a row may be bad luck, such as a rolling restart.
const FREE: u32 = 3;
const LONGEST_DELAY: Millis = Millis::hours(1);

/// By instance: how many of its last attempts were lost.
#[derive(Default)]
pub(crate) struct Losses(HashMap<(RunKey, String), u32>);

impl Losses {
    pub fn of(stored: Vec<(RunKey, String, u32)>) -> Self {
        Self(stored.into_iter().map(|(run, task, count)| ((run, task), count)).collect())
    }

    /// Notes an attempt's end, and gives the time to let pass before the next.
    pub fn note(&mut self, attempt: &Attempt, is_lost: bool) -> Millis {
        let instance = (attempt.run, attempt.task.clone());
        if !is_lost {
            self.0.remove(&instance);
            return Millis::ZERO;
        }
        let count = self.0.entry(instance).or_default();
        *count += 1;
        // Chance parts the culprit from those that were lost with it.
        delay(*count, RandomState::new().hash_one(attempt.id))
    }
}

fn delay(losses: u32, chance: u64) -> Millis {
    let Some(doublings) = losses.checked_sub(FREE + 1) else { return Millis::ZERO };
    let longest = (Millis::seconds(1).0 << doublings.min(20)).min(LONGEST_DELAY.0);
    Millis(longest - (chance % (longest as u64 / 2)) as i64)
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
