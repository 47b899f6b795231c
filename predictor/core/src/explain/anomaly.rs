//! Detects attempts with unusual durations.

use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::input::Named;
use crate::model::Distribution;
use crate::simulator::Simulator;

/// The successes needed before a task has a usual duration.
const MIN_SUCCESSES: u32 = 5;
/// A running attempt is slow past this z-score (the 98th percentile) and this many medians.
const SLOW_THRESHOLDS: (f32, f32) = (2.05, 1.25);
const TOOK_LONG_FACTOR: f32 = 1.5;
/// An estimate is unusual if it is this many times longer or shorter than usual.
const UNUSUAL_FACTOR: f32 = 1.15;
/// Smaller differences are noise, even for very short tasks.
const MIN_GAP_SECONDS: f32 = 2.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Anomaly {
    #[serde(flatten)]
    pub task: Named,
    pub symptom: Symptom,
    /// The elapsed, actual or expected duration.
    pub seconds: f64,
    pub usual_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Symptom {
    /// Running longer than nearly all of tonight's expected durations, given its features.
    RunningSlow,
    /// Succeeded so quickly that it may have had no input.
    SuspiciouslyFast,
    TookLong,
    /// An attempt has failed, and another is running or due.
    Retrying,
    ExpectedLonger,
    ExpectedShorter,
}

impl Simulator<'_> {
    /// The instances that are running slow or finished suspiciously fast, the largest gap first.
    pub fn anomalies(&self) -> Vec<Anomaly> {
        let reported =
            self.input.plan().instances().filter(|&instance| self.input.is_reported(instance));
        let mut anomalies: Vec<Anomaly> =
            reported.filter_map(|instance| self.anomaly(instance)).collect();
        anomalies.retain(|anomaly| {
            matches!(anomaly.symptom, Symptom::RunningSlow | Symptom::SuspiciouslyFast)
        });
        sort(&mut anomalies);
        anomalies
    }

    /// Detects an anomaly in the instance's actual attempts.
    pub(super) fn anomaly(&self, instance: InstanceId) -> Option<Anomaly> {
        let (input, task) = (self.input, self.input.task(instance));
        let expected = || self.tables.tonight(input, instance);
        // Contention is not the task's own slowness, and an arrival is late whatever the start.
        let is_slow = |since: Moment| {
            let (expected, done) = match self.models.arrival(task) {
                Some(_) => return self.is_arrival_late(instance, since),
                None if self.tables.running(instance).is_none() => return false,
                None => {
                    (self.tables.work(input, instance), self.models.work(task, since, input.as_of))
                }
            };
            self.models.successes(task) >= MIN_SUCCESSES && is_past(&expected, done)
        };
        let elapsed = |since: Moment| (input.as_of - since).as_seconds() as f32;
        let slow_since = input.running_since(instance).filter(|&since| is_slow(since));
        if let Some(since) = slow_since {
            return self.compare_with_usual(instance, Symptom::RunningSlow, elapsed(since));
        }
        let (symptom, seconds) = match input.dispatcher.progress(instance) {
            Progress::Running { failures: 1.., .. } | Progress::Waiting { failures: 1.., .. } => {
                (Symptom::Retrying, expected().median())
            }
            Progress::Ended { ending: InstanceState::Success, .. } => {
                let run = input.runs[input.plan().run_of(instance).index()].key;
                let success = self.models.success_in(task, run)?;
                let is_long = || {
                    let usual = self.models.usual_duration(task).unwrap_or(f32::INFINITY);
                    success.seconds > TOOK_LONG_FACTOR * usual + MIN_GAP_SECONDS
                };
                let fast = success.suspiciously_fast.then_some(Symptom::SuspiciouslyFast);
                (fast.or_else(|| is_long().then_some(Symptom::TookLong))?, success.seconds)
            }
            _ => return None,
        };
        self.compare_with_usual(instance, symptom, seconds)
    }

    fn is_arrival_late(&self, instance: InstanceId, since: Moment) -> bool {
        let (input, task) = (self.input, self.input.task(instance));
        let tick = input.plan().tick(input.plan().run_of(instance));
        self.models.arrival(task).is_some_and(|arrival| {
            let waited = input.as_of - if arrival.is_after_start { since } else { tick };
            self.models.successes(task) >= MIN_SUCCESSES
                && arrival.is_late(waited.as_seconds() - f64::from(MIN_GAP_SECONDS))
        })
    }

    /// Detects an anomaly in the instance's expected duration.
    pub(super) fn unusual_estimate(&self, instance: InstanceId) -> Option<Anomaly> {
        // How long a task waits for an arrival depends on its start, and says nothing by itself.
        let usual = self.models.usual_duration(self.input.task(instance));
        let usual = usual.filter(|_| self.tables.arrival(instance).is_none())?;
        let seconds = self.tables.duration(self.input, instance).median();
        let symptom = match seconds {
            _ if seconds > usual * UNUSUAL_FACTOR + MIN_GAP_SECONDS => Symptom::ExpectedLonger,
            _ if usual > seconds * UNUSUAL_FACTOR + MIN_GAP_SECONDS => Symptom::ExpectedShorter,
            _ => return None,
        };
        self.compare_with_usual(instance, symptom, seconds)
    }

    fn compare_with_usual(
        &self,
        instance: InstanceId,
        symptom: Symptom,
        seconds: f32,
    ) -> Option<Anomaly> {
        let usual = self.models.usual_duration(self.input.task(instance))?;
        let task = self.input.named(instance);
        Some(Anomaly { task, symptom, seconds: seconds.into(), usual_seconds: usual.into() })
    }
}

fn is_past(expected: &Distribution, seconds: f32) -> bool {
    let (score, medians) = SLOW_THRESHOLDS;
    seconds > expected.at(score).max(medians * expected.median() + MIN_GAP_SECONDS)
}

pub fn sort(anomalies: &mut [Anomaly]) {
    let gap = |anomaly: &Anomaly| (anomaly.seconds - anomaly.usual_seconds).abs();
    anomalies.sort_by(|one, other| gap(other).total_cmp(&gap(one)));
}
