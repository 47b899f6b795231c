//! Decides which recorded instances had an SLA, and whether it was met.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::calendar::deadline;

use super::cause::Charge;
use super::recording::{Ending, Outcome, Recording};
use crate::history::PastRun;

/// An imported run that first started this long after its deadline was a backfill.
const BACKFILL_GAP: Millis = Millis::days(2);

/// What a store knows besides the attempts. Empty for a history file.
#[derive(Default)]
pub struct StoredRecords {
    /// The tick and label of each run that Landfall ran or observed.
    pub own_runs: HashSet<(Moment, String)>,
    pub outcomes: Vec<StoredOutcome>,
    /// Each workflow whose SLAs a pause waived, with the deadlines that this covers.
    pub waivers: Vec<(String, RangeInclusive<Moment>)>,
}

pub struct StoredOutcome {
    pub workflow: String,
    pub task: String,
    /// The run's label in the history.
    pub run: String,
    pub scheduled_at: Moment,
    pub owner: Option<String>,
    pub deadline: Moment,
    pub landed_at: Option<Moment>,
    pub incident: Option<Charge>,
}

impl StoredRecords {
    pub(super) fn is_own(&self, run: &PastRun) -> bool {
        !self.own_runs.is_empty() && self.own_runs.contains(&(run.scheduled_at, run.label.clone()))
    }
}

impl Recording<'_> {
    /// `stored_instances` has the instance of each stored outcome. Of other runs than the store's
    /// own, nothing is known after `imported_until`.
    pub(super) fn find_outcomes(
        &mut self,
        stored: &StoredRecords,
        stored_instances: &[usize],
        imported_until: Moment,
    ) {
        let outcomes = stored.outcomes.iter().zip(stored_instances);
        let outcomes = outcomes.map(|(sla, &instance)| Outcome {
            instance,
            owner: sla.owner.clone(),
            deadline: sla.deadline,
            landed_at: sla.landed_at,
            incident: sla.incident.clone(),
        });
        let mut outcomes: Vec<Outcome> = outcomes.collect();
        let is_stored: HashSet<&usize> = stored_instances.iter().collect();
        // A service records every outcome, so what it left out before this time had no SLA.
        let recorded = outcomes.iter().map(|sla| sla.landed_at.unwrap_or(sla.deadline));
        let recorded_until = recorded.max().unwrap_or(Moment(i64::MIN));
        let is_own = Vec::from_iter(self.history.runs.iter().map(|run| stored.is_own(run)));
        for task in &self.tasks {
            let (mut has_rows, mut has_deadlines) = (false, false);
            for &instance in &task.instances {
                let own = &self.instances[instance];
                let is_own_run = own.run.is_some_and(|run| is_own[run as usize]);
                has_rows |= own.has_row;
                has_deadlines |= own.deadline.is_some();
                // Where rows carry deadlines, a row without one had no SLA.
                let is_implied = !is_own_run && has_rows && !(has_deadlines && own.has_row);
                let implied = || is_implied.then(|| self.defined_deadline(instance)).flatten();
                let Some(deadline) = own.deadline.or_else(implied) else { continue };
                let landed_at = own.done_at();
                let is_skipped = landed_at.is_some()
                    && own.attempts.iter().all(|attempt| attempt.ending == Ending::Waived);
                let known_until = if is_own_run { self.as_of } else { imported_until };
                let is_settled = landed_at.is_some()
                    || (deadline < self.as_of && self.is_held_by_failure(instance))
                    || (deadline < known_until && (own.has_row || own.blocked_by.is_some()));
                let mut waivers = stored.waivers.iter();
                let is_left_out = is_stored.contains(&instance)
                    || waivers.any(|(name, due)| *name == task.workflow && due.contains(&deadline))
                    || (is_own_run && landed_at.unwrap_or(deadline) < recorded_until);
                if is_settled && !is_skipped && !is_left_out {
                    let (owner, incident) = (task.owner(), None);
                    outcomes.push(Outcome { instance, owner, deadline, landed_at, incident });
                }
            }
        }
        outcomes.sort_by_key(|sla| (sla.deadline, sla.instance));
        self.outcomes = outcomes;
    }

    /// The deadline that the project's SLA would have set.
    fn defined_deadline(&self, instance: usize) -> Option<Moment> {
        let (own, task) = (&self.instances[instance], self.task_of(instance));
        let due = task.sla()?.due;
        let timetable = &self.definitions?.workflows.get(&task.workflow)?.timetable;
        let tick = match timetable.is_scheduled() {
            true => timetable.tick_at(own.tick),
            false => timetable.manual_tick(own.tick, None),
        };
        let deadline = deadline(due, &tick, timetable.zone());
        let first = *self.critical_path(instance).last()?;
        let start = self.instances[first].attempts.first().map(|attempt| attempt.start);
        start.is_none_or(|start| start < deadline + BACKFILL_GAP).then_some(deadline)
    }

    /// Whether the instance, or the task that blocks it, has failed and not run again.
    fn is_held_by_failure(&self, instance: usize) -> bool {
        let mut path = self.critical_path(instance).into_iter();
        let last = path.find_map(|step| self.instances[step].attempts.last());
        last.is_some_and(|attempt| attempt.ending == Ending::Failed)
    }
}
