//! How often, and how soon, each owner repairs a task that has used up its retries.

use std::collections::BTreeMap;

use landfall_model::time::{Millis, Moment};
use serde::{Deserialize, Serialize};

use super::TaskKey;
use crate::normal::{cdf, inverse_cdf};

/// A failure that has lasted this long counts as never repaired.
const MAX_REPAIR_TIME: Millis = Millis::hours(24);
/// The decay of an owner's record with each of its failures.
const DECAY: f64 = 0.98;
/// An owner's record is shrunk towards everyone's, with the weight of this many failures.
const POOLED_WEIGHT: f64 = 2.0;
/// The variance of log repair times that is assumed at first, with the same weight.
const PRIOR_VARIANCE: f64 = 0.8;

/// Owners are numbered. A task with none counts as one more owner.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RepairModel {
    owners: Vec<Record>,
    /// One for each task at most, so that a task that fails every minute counts once a day.
    open: BTreeMap<TaskKey, Failure>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Failure {
    run: u64,
    at: Moment,
    owner: usize,
}

/// Decayed counts, and sums of the logarithms of the repairs' seconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Record {
    abandoned: f64,
    repaired: f64,
    sum: f64,
    squares: f64,
}

/// One owner's time from a last failure to the start of the attempt that succeeds. It is log-normal.
#[derive(Clone, Copy, Debug)]
pub struct RepairTime {
    /// The chance of a repair at all.
    chance: f64,
    mean: f64,
    deviation: f64,
}

impl RepairModel {
    pub fn learn_failure(&mut self, task: TaskKey, run: u64, owner: usize, at: Moment) {
        self.close_abandoned(at);
        self.open.entry(task).or_insert(Failure { run, at, owner });
    }

    pub fn learn_success(&mut self, task: TaskKey, run: u64, started_at: Moment) {
        let is_repair = |failure: &&Failure| {
            failure.run == run
                && failure.at <= started_at
                && started_at - failure.at < MAX_REPAIR_TIME
        };
        if let Some(&Failure { at, owner, .. }) = self.open.get(&task).filter(is_repair) {
            self.open.remove(&task);
            let log = (started_at - at).as_seconds().max(1.0).ln();
            let record = self.decayed(owner);
            record.repaired += 1.0;
            record.sum += log;
            record.squares += log * log;
        }
    }

    /// By owner. Empty until someone has repaired something.
    pub fn times(&self, owners: usize, now: Moment) -> Vec<RepairTime> {
        let mut model = self.clone();
        model.close_abandoned(now);
        let total = |part: fn(&Record) -> f64| model.owners.iter().map(part).sum::<f64>();
        let repaired = total(|record| record.repaired);
        if repaired == 0.0 {
            return Vec::new();
        }
        let chance = repaired / (repaired + total(|record| record.abandoned) + 0.5);
        let mean = total(|record| record.sum) / repaired;
        let own_mean = |record: &Record| {
            (record.sum + POOLED_WEIGHT * mean) / (record.repaired + POOLED_WEIGHT)
        };
        let scatter = model.owners.iter().map(|record| {
            let centre = own_mean(record);
            record.squares - 2.0 * centre * record.sum + record.repaired * centre * centre
        });
        let variance =
            (scatter.sum::<f64>() + POOLED_WEIGHT * PRIOR_VARIANCE) / (repaired + POOLED_WEIGHT);
        let times = (0..owners).map(|owner| {
            let record = model.owners.get(owner).copied().unwrap_or_default();
            RepairTime {
                chance: (record.repaired + POOLED_WEIGHT * chance)
                    / (record.repaired + record.abandoned + POOLED_WEIGHT),
                mean: own_mean(&record),
                deviation: (variance * (1.0 + 1.0 / (record.repaired + POOLED_WEIGHT))).sqrt(),
            }
        });
        times.collect()
    }

    fn close_abandoned(&mut self, now: Moment) {
        let expired = self.open.extract_if(.., |_, failure| now - failure.at >= MAX_REPAIR_TIME);
        for (_, failure) in expired.collect::<Vec<_>>() {
            self.decayed(failure.owner).abandoned += 1.0;
        }
    }

    fn decayed(&mut self, owner: usize) -> &mut Record {
        self.owners.resize(self.owners.len().max(owner + 1), Record::default());
        let record = &mut self.owners[owner];
        for part in
            [&mut record.abandoned, &mut record.repaired, &mut record.sum, &mut record.squares]
        {
            *part *= DECAY;
        }
        record
    }
}

impl RepairTime {
    /// Returns the repair time at a quantile, given that `elapsed` has passed without a repair.
    /// `None` if there is none.
    pub fn at(&self, quantile: f64, elapsed: Millis) -> Option<Millis> {
        let score = (elapsed.as_seconds().max(1e-3).ln() - self.mean) / self.deviation;
        let done = self.chance * cdf(score);
        let share = (done + quantile * (1.0 - done)) / self.chance;
        let seconds = || (self.mean + self.deviation * inverse_cdf(share)).exp();
        let time = (share < 1.0).then(|| Millis::from_seconds(seconds()).max(elapsed));
        time.filter(|&time| time < MAX_REPAIR_TIME)
    }
}
