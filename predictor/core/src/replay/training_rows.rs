//! A history's finished attempts, sorted by end time, with their start delays.

use std::collections::HashMap;

use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::calendar::{Binding, upstream_ticks};
use landfall_scheduler::workflow::{Need, Window};
use rayon::prelude::*;

use super::matching::{ProjectMatch, RecordedRun};
use super::progress;
use crate::history::{History, PastAttempt, PastInstance};
use crate::model::{Observation, Span, TaskKey};

/// A longer delay indicates a backfill or a manual rerun, and is not learned.
const MAX_START_DELAY: Millis = Millis::hours(12);

#[derive(Clone, Copy, Debug)]
pub struct TrainingRow {
    pub ended_at: Moment,
    instance: u32,
    attempt: u32,
    /// In milliseconds.
    start_delay: Option<u32>,
}

impl TrainingRow {
    pub fn observation<'a>(&self, history: &'a History, keys: &[TaskKey]) -> Observation<'a> {
        let instance = &history.instances[self.instance as usize];
        let (earlier, rest) = instance.attempts.split_at(self.attempt as usize);
        let failed_before =
            earlier.last().and_then(|attempt| progress::end_by(attempt, self.ended_at));
        let failures = progress::failures(earlier);
        Observation {
            task: keys[instance.task as usize],
            run: instance.run.into(),
            tick: history.runs[instance.run as usize].scheduled_at,
            started_at: rest[0].started_at,
            ended_at: self.ended_at,
            status: rest[0].end.map_or(AttemptStatus::Cancelled, |end| end.status),
            retry: failed_before.filter(|_| failures > 0).map(|end| (failures, end.at)),
            start_delay: self.start_delay.map(|delay| Millis(delay.into())),
            features: &instance.features,
            release: None,
            peak_memory: None,
            progress: &[],
        }
    }

    /// `None` if only a duration was recorded.
    pub fn span(&self, history: &History, keys: &[TaskKey]) -> Option<Span> {
        let instance = &history.instances[self.instance as usize];
        span(&instance.attempts[self.attempt as usize], keys[instance.task as usize])
    }
}

/// An attempt that is still running has no end.
pub fn span(attempt: &PastAttempt, task: TaskKey) -> Option<Span> {
    let succeeded = attempt.end.is_some_and(|end| end.status == AttemptStatus::Success);
    let (start, end) = (attempt.started_at, attempt.end.map_or(Moment(i64::MAX / 2), |end| end.at));
    attempt.timed.then_some(Span { task, start, end, succeeded })
}

pub fn of(history: &History, project: Option<&ProjectMatch<'_>>) -> Vec<TrainingRow> {
    let ready = match project {
        Some(project) => ready_by_project(history, project),
        None => history.instances.iter().map(|instance| ready_by_rows(history, instance)).collect(),
    };
    let mut rows = Vec::with_capacity(history.instances.len());
    for ((instance, index), ready) in history.instances.iter().zip(0..).zip(ready) {
        for (attempt, number) in instance.attempts.iter().zip(0..) {
            let Some(end) = attempt.end else { continue };
            let delay = ready.filter(|_| number == 0 && end.status != AttemptStatus::Skipped);
            let delay = delay.map(|ready| (attempt.started_at - ready).max(Millis::ZERO));
            let start_delay =
                delay.filter(|&delay| delay <= MAX_START_DELAY).map(|delay| delay.0 as u32);
            rows.push(TrainingRow {
                ended_at: end.at,
                instance: index,
                attempt: number,
                start_delay,
            });
        }
    }
    rows.par_sort_unstable_by_key(|row| (row.ended_at, row.instance, row.attempt));
    if let Some(project) = project {
        let task = |row: &TrainingRow| history.instances[row.instance as usize].task;
        for tied in rows.chunk_by_mut(|one, next| one.ended_at == next.ended_at) {
            tied.sort_by_key(|row| project.task_with_item(task(row)).is_none());
        }
    }
    rows
}

/// The attempt whose start shows the scheduler's delay.
fn first_attempt(instance: &PastInstance) -> Option<&PastAttempt> {
    instance.attempts.first().filter(|attempt| attempt.timed && attempt.number == 1)
}

/// When an upstream instance ended, if it had by `start`.
fn ended_by(upstream: &PastInstance, start: Moment) -> Option<Moment> {
    Some(progress::end_by(progress::started_attempts(upstream, start).last()?, start)?.at)
}

/// Without a project no pool is simulated, so waiting for a slot is part of the delay.
fn ready_by_rows(history: &History, instance: &PastInstance) -> Option<Moment> {
    let start = first_attempt(instance)?.started_at;
    let tick = history.runs[instance.run as usize].scheduled_at;
    instance.upstream.iter().try_fold(tick, |ready, &upstream| {
        Some(ready.max(ended_by(&history.instances[upstream as usize], start)?))
    })
}

/// By instance: when its dependencies were met and it had a slot, where the history shows that.
fn ready_by_project(history: &History, project: &ProjectMatch<'_>) -> Vec<Option<Moment>> {
    let reader = Readiness {
        history,
        project,
        names: project.names(),
        slot_releases: slot_releases(history, project),
    };
    let ready_times: Vec<Vec<(u32, Moment)>> = (0..project.workflows.len())
        .into_par_iter()
        .map(|number| reader.of_workflow(number))
        .collect();
    let mut ready = vec![None; history.instances.len()];
    ready_times.into_iter().flatten().for_each(|(index, at)| ready[index as usize] = Some(at));
    ready
}

struct Readiness<'a> {
    history: &'a History,
    project: &'a ProjectMatch<'a>,
    names: HashMap<(u32, u32), Vec<u32>>,
    slot_releases: HashMap<&'a str, Vec<Moment>>,
}

impl<'a> Readiness<'a> {
    fn of_workflow(&self, number: usize) -> Vec<(u32, Moment)> {
        let (history, workflow) = (self.history, &self.project.workflows[number]);
        // A run held by `max_active_runs` is admitted when an attempt ends.
        let mut admission_times: Vec<Moment> = Vec::new();
        if workflow.definition.max_active_runs.is_some() {
            let runs = workflow.runs.iter().map(|run| &history.runs[run.index as usize]);
            let attempts = runs.flat_map(|run| progress::instances(history, run));
            let attempts = attempts.flat_map(|instance| &instance.attempts);
            admission_times.extend(attempts.filter_map(|attempt| Some(attempt.end?.at)));
            admission_times.sort_unstable();
        }
        let mut ready_times = Vec::new();
        for run in &workflow.runs {
            let recorded = self.project.instances_by_position(history, number, run.index);
            let instance = |position: usize| Some(&history.instances[recorded[position]? as usize]);
            let mut bound = HashMap::new();
            let mut ready = |position: usize| {
                // A task with a run-time list starts when its items have ended.
                let task =
                    Some(&workflow.definition.tasks[position]).filter(|task| !task.fans_out())?;
                let start = first_attempt(instance(position)?)?.started_at;
                let pools = task.pool_names().filter_map(|pool| self.slot_releases.get(pool));
                let slots = pools.chain([&admission_times]).filter_map(|times| {
                    times[..times.partition_point(|&at| at <= start)].last().copied()
                });
                let mut ready = slots.fold(run.tick.at, Moment::max);
                for need in &task.needs {
                    let ended = match need {
                        Need::SameRun { task } => ended_by(instance(*task)?, start),
                        Need::OtherRuns { workflow: upstream, task, window } => {
                            let upstream = self.project.number(upstream)?;
                            let runs = (bound.entry((upstream, *window)))
                                .or_insert_with(|| self.bind(number, run, upstream, *window));
                            self.all_ended(upstream, task, runs, start)
                        }
                    };
                    ready = ready.max(ended?);
                }
                Some((recorded[position]?, ready))
            };
            ready_times.extend((0..recorded.len()).filter_map(&mut ready));
        }
        ready_times
    }

    /// Returns the matching recorded runs for each upstream tick.
    fn bind(
        &self,
        own: usize,
        run: &RecordedRun,
        upstream: usize,
        window: Window,
    ) -> Vec<&'a [RecordedRun]> {
        let own = &self.project.workflows[own].definition.timetable;
        let upstream = &self.project.workflows[upstream];
        let upstream_timetable = &upstream.definition.timetable;
        match upstream_ticks(own, &run.tick, !own.is_scheduled(), upstream_timetable, window) {
            Binding::Ticks(ticks) => ticks.iter().map(|tick| upstream.runs_for(tick)).collect(),
            Binding::Manual { first, last } => vec![upstream.runs_dated(first, last)],
            Binding::Never { .. } => vec![&[]],
        }
    }

    fn all_ended(
        &self,
        workflow: usize,
        task: &str,
        ticks: &[&[RecordedRun]],
        start: Moment,
    ) -> Option<Moment> {
        let position = *self.project.workflows[workflow].positions.get(task)?;
        let names = self.names.get(&(workflow as u32, position))?;
        ticks.iter().try_fold(Moment(i64::MIN), |ready, runs| {
            let instances = runs
                .iter()
                .filter_map(|run| ProjectMatch::instance(self.history, run.index, names));
            Some(ready.max(instances.filter_map(|instance| ended_by(instance, start)).max()?))
        })
    }
}

/// By pool: the ends that may have freed a slot for something that was waiting.
///
/// A history shows neither pool sizes nor slots granted but unused. So a pool counts as contended
/// once it reaches half of its peak usage so far.
fn slot_releases<'a>(
    history: &History,
    project: &ProjectMatch<'a>,
) -> HashMap<&'a str, Vec<Moment>> {
    let mut changes = HashMap::<&str, Vec<(Moment, i64)>>::new();
    for instance in &history.instances {
        let task = project.task(instance.task).or_else(|| project.task_with_item(instance.task));
        let Some((_, task)) = task else { continue };
        for &(ref pool, slots) in &task.pools {
            let changes = changes.entry(pool).or_default();
            for attempt in instance.attempts.iter().filter(|attempt| attempt.timed) {
                changes.push((attempt.started_at, slots.into()));
                changes.extend(attempt.end.map(|end| (end.at, -i64::from(slots))));
            }
        }
    }
    let contended = changes.into_par_iter().map(|(pool, mut changes)| {
        changes.sort_unstable();
        let (mut used, mut peak, mut ends) = (0, 0, Vec::new());
        for (at, change) in changes {
            if change < 0 && used * 2 >= peak {
                ends.push(at);
            }
            used += change;
            peak = peak.max(used);
        }
        (pool, ends)
    });
    contended.collect()
}
