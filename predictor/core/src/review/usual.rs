//! What is usual for a task: medians over its neighbouring runs.

use landfall_model::time::Millis;

use super::recording::{Instance, Recording};

const EARLIER_RUNS: usize = 28;
/// With fewer earlier runs than this, later ones are used too.
const MIN_RUNS: usize = 7;
/// A night's slowness is measured on at most this many tasks, and on at least `MIN_RUNS`.
const SLOWNESS_SAMPLE: usize = 200;

#[derive(Clone, Copy, Default)]
pub(super) struct Usual {
    pub slot_wait: Millis,
    pub delay: Millis,
    pub running: Millis,
    /// The part of `running` that is due to contention.
    pub slowed: Millis,
    /// From the tick to the end.
    pub landing: Millis,
}

impl Recording<'_> {
    /// `None` if the task succeeded in no other run.
    pub(super) fn usual(&self, instance: usize) -> Option<Usual> {
        let others = self.neighbours(instance);
        let of = |value: fn(&Instance) -> Option<Millis>| {
            median(others.iter().filter_map(|other| value(other)))
        };
        Some(Usual {
            slot_wait: of(|other| Some(other.attempts.first()?.slot_wait))?,
            delay: of(|other| Some(other.attempts.first()?.delay))?,
            running: of(|other| Some(other.success()?.length()))?,
            slowed: of(|other| other.success().map(|own| Millis(own.length().0 - own.work.0)))?,
            landing: of(|other| Some(other.done_at()? - other.tick))?,
        })
    }

    pub(super) fn usual_work(&self, instance: usize) -> Option<Millis> {
        let others = self.neighbours(instance).into_iter();
        median(others.filter_map(|other| Some(other.success()?.work)))
    }

    /// How many times as long as usual the night's median task took, and at least 1.
    pub(super) fn slowness(&self, night: usize) -> f64 {
        let instances = &self.nights[night].instances;
        let sample = instances.iter().step_by(instances.len().div_ceil(SLOWNESS_SAMPLE));
        let ratios = sample.filter_map(|&instance| {
            let usual = self.usual_work(instance).filter(|usual| usual.0 > 0)?;
            let work = self.instances[instance].success()?.work;
            Some((self.instances[instance].task, work.0 * 1000 / usual.0))
        });
        let mut ratios: Vec<(usize, i64)> = ratios.collect();
        let per_mille = median(ratios.iter().map(|ratio| ratio.1)).unwrap_or(1000);
        ratios.sort_unstable();
        ratios.dedup_by_key(|ratio| ratio.0);
        if ratios.len() < MIN_RUNS { 1.0 } else { (per_mille as f64 / 1000.0).max(1.0) }
    }

    /// Finds the tasks whose end varies far less than their start.
    pub(super) fn find_arrivals(&mut self) {
        for task in &mut self.tasks {
            let instances = task.instances.iter().map(|&own| &self.instances[own]);
            let spans = instances.filter_map(|own| Some((own.tick, own.success()?)));
            let (ends, lengths): (Vec<_>, Vec<_>) =
                spans.map(|(tick, attempt)| (attempt.end - tick, attempt.length())).unzip();
            task.waits_for_arrival =
                ends.len() >= 2 * MIN_RUNS && 2 * deviation(&ends) < deviation(&lengths);
        }
    }

    fn neighbours(&self, instance: usize) -> Vec<&Instance> {
        let (tick, all) = (self.instances[instance].tick, &self.task_of(instance).instances);
        let (earlier, later) =
            all.split_at(all.partition_point(|&own| self.instances[own].tick < tick));
        let succeeded = |&other: &usize| {
            Some(&self.instances[other]).filter(|own| other != instance && own.success().is_some())
        };
        let mut others: Vec<_> =
            earlier.iter().rev().take(EARLIER_RUNS).filter_map(succeeded).collect();
        let missing = MIN_RUNS.saturating_sub(others.len());
        others.extend(later.iter().take(EARLIER_RUNS).filter_map(succeeded).take(missing));
        others
    }
}

/// The lower median.
pub(super) fn median<T: PartialOrd + Copy>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut values: Vec<T> = values.collect();
    let middle = values.len().checked_sub(1)? / 2;
    let order = |one: &T, other: &T| one.partial_cmp(other).unwrap_or(std::cmp::Ordering::Equal);
    Some(*values.select_nth_unstable_by(middle, order).1)
}

/// The median absolute deviation, in milliseconds.
fn deviation(values: &[Millis]) -> i64 {
    let middle = median(values.iter().copied()).unwrap_or_default();
    median(values.iter().map(|value| (value.0 - middle.0).abs())).unwrap_or_default()
}
