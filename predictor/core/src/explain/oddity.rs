//! Attempts that are unlike their task's usual ones.

use landfall_scheduler::dispatch::{Ending, Progress};
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::time::Moment;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::scene::Named;
use crate::study::Study;

/// With fewer successes than this, nothing is usual yet.
const FEWEST_RUNS: u32 = 5;
/// A running attempt is slow once it is past this normal score, which 98% are not, and this many
/// times its median.
const SLOW: (f32, f32) = (2.05, 1.25);
const TOOK_LONG: f32 = 1.5;
/// The factor, either way, from which an estimate differs from the usual.
const UNUSUAL: f32 = 1.15;
/// A second or two is a large share of a tiny task, and means nothing.
const LEAST_SECONDS: f32 = 2.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Oddity {
    #[serde(flatten)]
    pub task: Named,
    pub symptom: Symptom,
    /// How long it has run, took, or is expected to take.
    pub seconds: f64,
    pub usual_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Symptom {
    /// Past nearly all that was expected of it tonight, given its features.
    RunningSlow,
    /// It succeeded so soon that it may have had nothing to work on.
    SuspiciouslyFast,
    TookLong,
    /// An attempt has failed, and another is running or due.
    Retrying,
    ExpectedLonger,
    ExpectedShorter,
}

impl Study<'_> {
    /// The instances that are running slow or finished suspiciously fast, the largest gap first.
    pub fn oddities(&self) -> Vec<Oddity> {
        let reported = self.scene.plan().instances().filter(|&it| self.scene.is_reported(it));
        let mut found: Vec<Oddity> = reported.filter_map(|it| self.oddity(it)).collect();
        found.retain(|it| matches!(it.symptom, Symptom::RunningSlow | Symptom::SuspiciouslyFast));
        sort(&mut found);
        found
    }

    /// Judging by what has happened to it.
    pub(super) fn oddity(&self, instance: InstanceId) -> Option<Oddity> {
        let (scene, task) = (self.scene, self.scene.instances[instance.index()].task);
        let expected = || self.tables.tonight(scene, instance);
        let is_slow = |elapsed: f32| {
            let expected = expected();
            self.models.successes(task) >= FEWEST_RUNS
                && elapsed > expected.at(SLOW.0).max(SLOW.1 * expected.median() + LEAST_SECONDS)
        };
        let elapsed = |since: Moment| (scene.as_of - since).as_seconds() as f32;
        let (symptom, seconds) = match scene.dispatcher.progress(instance) {
            Progress::Running { since, .. } if is_slow(elapsed(since)) => {
                (Symptom::RunningSlow, elapsed(since))
            }
            Progress::Running { failures: 1.., .. } | Progress::Waiting { failures: 1.., .. } => {
                (Symptom::Retrying, expected().median())
            }
            Progress::Ended { ending: Ending::Succeeded, .. } => {
                let run = scene.runs[scene.plan().run_of(instance).index()].key;
                let success = self.models.success_in(task, run)?;
                let is_long = || {
                    let usual = self.models.usual_duration(task).unwrap_or(f32::INFINITY);
                    success.seconds > TOOK_LONG * usual + LEAST_SECONDS
                };
                let fast = success.suspiciously_fast.then_some(Symptom::SuspiciouslyFast);
                (fast.or_else(|| is_long().then_some(Symptom::TookLong))?, success.seconds)
            }
            _ => return None,
        };
        self.beside_usual(instance, symptom, seconds)
    }

    /// Judging by what is expected of it.
    pub(super) fn unusual_estimate(&self, instance: InstanceId) -> Option<Oddity> {
        let usual = self.models.usual_duration(self.scene.instances[instance.index()].task)?;
        let seconds = self.tables.duration(self.scene, instance).median();
        let symptom = match seconds {
            _ if seconds > usual * UNUSUAL + LEAST_SECONDS => Symptom::ExpectedLonger,
            _ if usual > seconds * UNUSUAL + LEAST_SECONDS => Symptom::ExpectedShorter,
            _ => return None,
        };
        self.beside_usual(instance, symptom, seconds)
    }

    fn beside_usual(&self, instance: InstanceId, symptom: Symptom, seconds: f32) -> Option<Oddity> {
        let usual = self.models.usual_duration(self.scene.instances[instance.index()].task)?;
        let task = self.scene.named(instance);
        Some(Oddity { task, symptom, seconds: seconds.into(), usual_seconds: usual.into() })
    }
}

pub fn sort(oddities: &mut [Oddity]) {
    let gap = |oddity: &Oddity| (oddity.seconds - oddity.usual_seconds).abs();
    oddities.sort_by(|one, other| gap(other).total_cmp(&gap(one)));
}
