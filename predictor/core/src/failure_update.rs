//! Shows new failures in an earlier forecast, without a simulation.

use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_scheduler::dispatch::{Dispatcher, Progress};
use landfall_scheduler::plan::InstanceId;

use crate::forecast::Forecast;

impl Forecast {
    /// Returns the forecast with no end for what has failed between two states of its dispatcher,
    /// nor for what that blocks. All other rows stay as they are.
    pub fn with_failures(&self, before: &Dispatcher, after: &Dispatcher) -> Self {
        let (plan, [before, after]) = (after.plan(), [before, after].map(with_all_ticked));
        let ending = |dispatcher: &Dispatcher, instance| match dispatcher.progress(instance) {
            Progress::Ended { ending, .. } => Some(ending).filter(|ending| ending.is_failure()),
            _ => None,
        };
        let new_ending =
            |own: InstanceId| ending(&after, own).filter(|_| ending(&before, own).is_none());
        let mut updated = Self {
            rows: Vec::with_capacity(self.rows.len()),
            subjects: Vec::with_capacity(self.rows.len()),
            failure_probabilities: Vec::with_capacity(self.rows.len()),
            failed_slas: self.failed_slas.clone(),
            failed_subjects: self.failed_subjects.clone(),
            latest_starts: self.latest_starts.clone(),
            samples: self.samples,
        };
        for (index, &(run, instance)) in self.subjects.iter().enumerate() {
            let mut row = self.rows[index].clone();
            let ending = match instance {
                Some(instance) => new_ending(instance),
                None => plan.instances_of(run).find_map(new_ending),
            };
            if ending.is_some() {
                (row.start, row.end, row.on_time_probability) =
                    (None, None, row.deadline.map(|_| 0.0));
            }
            match instance.filter(|_| ending.is_some_and(|own| own != InstanceState::Blocked)) {
                Some(failed) if row.deadline.is_some() => {
                    (row.failure_probability, row.priority) = (None, None);
                    updated.failed_slas.push(row);
                    updated.failed_subjects.push(failed);
                }
                Some(_) => {}
                None => {
                    updated.rows.push(row);
                    updated.subjects.push((run, instance));
                    updated.failure_probabilities.push(self.failure_probabilities[index]);
                }
            }
        }
        updated
    }
}

/// A dispatcher blocks the instances of a run only once that has ticked.
fn with_all_ticked(dispatcher: &Dispatcher) -> Dispatcher {
    let (plan, mut ticked) = (dispatcher.plan(), dispatcher.clone());
    ticked.drive_observed_runs();
    let last_tick = plan.runs().map(|run| plan.tick(run)).max();
    ticked.decide(last_tick.unwrap_or(Moment(0)), &mut Vec::new());
    ticked
}
