//! Generates the demo's synthetic history from its tasks' configured durations.

use std::collections::BTreeMap;
use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher};

use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use landfall_project::Project;
use landfall_scheduler::calendar::deadline;
use landfall_scheduler::workflow::{Need, Task, Workflow};
use landfall_store::PastAttempt;

/// The attempts of the night that ticked at `tick`, in runs that are labelled `synthetic`.
pub fn night(project: &Project, tick: Moment) -> Vec<PastAttempt> {
    let pools = project.definitions.pools.iter();
    let slots = pools.map(|(name, &slots)| (name.as_str(), vec![tick; slots as usize])).collect();
    let mut night =
        SyntheticNight { project, tick, slots, ends: BTreeMap::new(), attempts: Vec::new() };
    for workflow in project.definitions.workflows.values() {
        for task in &workflow.tasks {
            night.end_of(workflow, task);
        }
    }
    night.attempts
}

struct SyntheticNight<'a> {
    project: &'a Project,
    tick: Moment,
    /// When each slot of each pool is next free.
    slots: BTreeMap<&'a str, Vec<Moment>>,
    ends: BTreeMap<(&'a str, &'a str), Moment>,
    attempts: Vec<PastAttempt>,
}

impl<'a> SyntheticNight<'a> {
    /// Generates the task's attempt and its upstream's, once each, and returns its end.
    fn end_of(&mut self, workflow: &'a Workflow, task: &'a Task) -> Moment {
        if let Some(&end) = self.ends.get(&(workflow.name.as_str(), task.name.as_str())) {
            return end;
        }
        let (mut ready, mut upstream) = (self.tick, Vec::new());
        for need in &task.needs {
            let (other, needed) = self.find(workflow, need);
            ready = ready.max(self.end_of(other, needed));
            upstream.push(match need {
                Need::SameRun { .. } => needed.name.clone(),
                Need::OtherRuns { .. } => format!("{}/{}", other.name, needed.name),
            });
        }
        let (pool, length) = (task.pool_names().next(), self.length(workflow, task));
        let slot = pool.and_then(|pool| self.slots.get_mut(pool)?.iter_mut().min());
        let start = slot.as_ref().map_or(ready, |free| ready.max(**free));
        let end = start + length;
        slot.into_iter().for_each(|free| *free = end);
        self.ends.insert((&workflow.name, &task.name), end);
        let (tick, zone) = (workflow.timetable.tick_at(self.tick), workflow.timetable.zone());
        self.attempts.push(PastAttempt {
            workflow: workflow.name.clone(),
            task: task.name.clone(),
            run: "synthetic".to_owned(),
            scheduled_at: self.tick,
            attempt: 1,
            ready_at: Some(ready),
            started_at: Some(start),
            ended_at: Some(end),
            timed: true,
            status: AttemptStatus::Success,
            upstream,
            pool: pool.map(str::to_owned),
            deadline: task.sla.map(|sla| deadline(sla.due, &tick, zone)),
            features: BTreeMap::new(),
            peak_memory: None,
            row_count: None,
        });
        end
    }

    fn find(&self, own: &'a Workflow, need: &Need) -> (&'a Workflow, &'a Task) {
        match need {
            Need::SameRun { task } => (own, &own.tasks[*task]),
            Need::OtherRuns { workflow, task, .. } => {
                let workflow = &self.project.definitions.workflows[workflow];
                let found = workflow.tasks.iter().find(|candidate| candidate.name == *task);
                (workflow, found.expect("the project is valid"))
            }
        }
    }

    /// Returns a duration within 15% of the task's `seconds`.
    fn length(&self, workflow: &Workflow, task: &Task) -> Millis {
        let params = self.project.task(&workflow.name, &task.name).map(|details| &details.params);
        let seconds = params.and_then(|params| params.get("seconds")?.parse().ok()).unwrap_or(0.3);
        let draw = BuildHasherDefault::<DefaultHasher>::new().hash_one((self.tick, &task.name));
        Millis::from_seconds(seconds * (0.85 + 0.3 * (draw as f64 / u64::MAX as f64)))
    }
}
