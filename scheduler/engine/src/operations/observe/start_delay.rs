//! Works out how long another scheduler took to start an attempt. Waits that the simulation has by
//! itself, and waits for people, are left out.

use std::collections::{BTreeMap, HashMap, HashSet};

use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::calendar::{Binding, upstream_ticks};
use landfall_scheduler::instance_graph::UpstreamQuery;
use landfall_scheduler::workflow::{Need, Task};
use landfall_store::{Attempt, Run, RunFilter};

use crate::error::Result;
use crate::leader::{RunIndex, SchedulerState};
use crate::observed::{PushedAttempt, PushedWorkflow, base_name};

/// If a scheduler took longer to queue an attempt in a contended pool, it had no free slot.
const MAX_QUEUEING_DELAY: Millis = Millis::seconds(15);
/// If a scheduler took longer to notice a ready task, the task was paused or cleared.
const MAX_LATENCY: Millis = Millis::minutes(5);
/// Without a queue time, a later start is treated as a manual repair.
const MAX_START_DELAY: Millis = Millis::hours(12);

/// What the rest of a run says about the start of one attempt.
pub(super) struct StartContext<'a> {
    /// The later of the tick and the end of the task's last dependency, if that is known.
    pub ready: Option<Moment>,
    /// When `max_active_runs` let the run begin. `None` if it is unknown when the run was due.
    pub admitted_at: Option<Moment>,
    pub retry_due_at: Option<Moment>,
    pub max_latency: Millis,
    pub is_sensor: bool,
    pub may_lack_slots: bool,
    /// The end times of the run's instances, sorted.
    pub ends: &'a [Moment],
}

/// Removes a sensor's waiting time, and sets `ready_at` so that the gap to the start is only the
/// scheduler's delay.
pub(super) fn adjust_times(
    attempt: &mut Attempt,
    pushed: &PushedAttempt,
    context: &StartContext<'_>,
) {
    if let Some(end) = attempt.ended_at.filter(|_| context.is_sensor) {
        let ready = context.ready.filter(|_| attempt.status == AttemptStatus::Success);
        attempt.started_at = ready.unwrap_or(end).clamp(attempt.started_at, end);
    }
    let delay = if context.is_sensor { Millis::ZERO } else { start_delay(pushed, context) };
    attempt.ready_at = attempt.started_at - delay;
}

fn start_delay(pushed: &PushedAttempt, context: &StartContext<'_>) -> Millis {
    let start = Moment::from(pushed.started_at);
    let ready = match pushed.number {
        1 => context.ready.zip(context.admitted_at).map(|(ready, admitted)| ready.max(admitted)),
        _ => context.retry_due_at.filter(|&due| start - due < MAX_LATENCY),
    };
    let ready = ready.filter(|&ready| start - ready < MAX_START_DELAY);
    let queued = pushed.queued_at.map(Moment::from).filter(|&queued| queued <= start);
    let (ready, queued) = match (ready, queued) {
        (Some(ready), Some(queued)) => (ready.min(queued), queued),
        (ready, queued) => return start - ready.or(queued).unwrap_or(start).min(start),
    };
    let runnable = pushed.runnable_at.map(Moment::from).filter(|&runnable| runnable <= queued);
    let runnable = match context.may_lack_slots {
        true => runnable.map_or(ready, |runnable| runnable.max(ready)),
        false => queued,
    };
    let latency = Some(runnable - ready).filter(|&latency| latency <= context.max_latency);
    let freed = context.ends[..context.ends.partition_point(|&end| end <= queued)].last();
    let had_slots = freed.map_or(runnable, |&freed| freed.max(runnable));
    let queueing = (queued - had_slots).min(MAX_QUEUEING_DELAY);
    start - (queued - queueing - latency.unwrap_or(Millis::ZERO))
}

/// Returns the longest latency that is not taken for a pause. Resuming a frequent workflow starts
/// the run of its last tick, which is always recent.
pub(super) fn max_latency(run: &Run) -> Millis {
    match run.origin.is_on_schedule() {
        true => Millis((run.tick - run.period_start).0 / 10).clamp(MAX_QUEUEING_DELAY, MAX_LATENCY),
        false => MAX_LATENCY,
    }
}

/// Returns when the delay before a retry ended. `None` if attempt `number` is not a retry.
pub(super) fn retry_due_at(
    task: &Task,
    attempts: &BTreeMap<u32, Attempt>,
    number: u32,
) -> Option<Moment> {
    let has_failed = |attempt: &&Attempt| attempt.status == AttemptStatus::Failed;
    let failed_at = attempts.get(&(number - 1)).filter(has_failed)?.ended_at?;
    let failed = attempts.range(..number).map(|(_, attempt)| attempt).filter(has_failed).count();
    // Each clear resets the retries.
    let failures = (failed % (usize::from(task.retry.retries) + 1)) as u16;
    Some(failed_at + task.retry.delay_after(failures).filter(|_| failures > 0)?)
}

impl SchedulerState {
    /// Returns the pools that a source's tasks can fill, with two runs of each workflow at once.
    pub(super) fn contended_pools(&self, source: &str) -> HashSet<String> {
        let Some(current) = &self.current else { return HashSet::new() };
        let definitions = &current.project.definitions;
        let mut demands = HashMap::<&String, u64>::new();
        for workflow in definitions.workflows.values() {
            if workflow.observed.as_ref().is_some_and(|observed| observed.source == source) {
                let runs = u64::from(workflow.max_active_runs.map_or(2, |limit| limit.min(2)));
                for (pool, slots) in workflow.tasks.iter().flat_map(|task| &task.pools) {
                    *demands.entry(pool).or_default() += runs * u64::from(*slots);
                }
            }
        }
        demands.retain(|&pool, demand| {
            definitions.pools.get(pool).is_some_and(|&slots| *demand > slots.into())
        });
        demands.into_keys().cloned().collect()
    }

    /// Returns a run's tick, or the end of the run that may have held it back until it started.
    pub(super) async fn admitted_at(&self, run: &Run, workflow: &PushedWorkflow) -> Result<Moment> {
        let may_have_been_held = |&start: &Moment| {
            workflow.max_active_runs.is_some()
                && (MAX_QUEUEING_DELAY..MAX_START_DELAY).contains(&(start - run.tick))
        };
        let Some(start) = run.started_at.filter(may_have_been_held) else { return Ok(run.tick) };
        let filter = RunFilter {
            workflow: Some(run.workflow.clone()),
            first_tick: Some(run.period_start.min(run.tick - MAX_START_DELAY)),
            last_tick: Some(run.tick),
            ..RunFilter::default()
        };
        let stored = self.store().runs(&filter, None, u32::MAX).await?;
        let others = stored.iter().chain(self.runs.values().map(|live| &live.run));
        let others = others.filter(|other| other.workflow == run.workflow && other.id != run.id);
        let ends = others.filter_map(|other| other.ended_at).filter(|&end| end <= start);
        Ok(ends.fold(run.tick, Moment::max))
    }

    /// Returns when a task's last dependency ended, if the loaded runs show it.
    pub(super) fn ready_at(
        &self,
        run: &Run,
        task: &Task,
        ends: &[Option<Moment>],
    ) -> Option<Moment> {
        task.needs.iter().try_fold(run.tick, |ready, need| {
            let (workflow, task, window) = match need {
                Need::SameRun { task } => return Some(ready.max(ends[*task]?)),
                Need::OtherRuns { workflow, task, window } => (workflow, task, *window),
            };
            let [own, theirs] = [&run.workflow, workflow].map(|name| self.latest(name).ok());
            let (own, theirs) = (own?.version, theirs?.version);
            let (own, theirs) = (&own.workflow.timetable, &theirs.workflow.timetable);
            let wanted = match upstream_ticks(
                own,
                &run.period(),
                !run.origin.is_on_schedule(),
                theirs,
                window,
            ) {
                Binding::Ticks(ticks) => UpstreamQuery::Tick(*ticks.last()?),
                Binding::Manual { first, last } => UpstreamQuery::Manual { first, last },
                Binding::Never { .. } => return None,
            };
            let mut index = RunIndex::default();
            self.runs
                .values()
                .filter(|live| live.run.workflow == *workflow)
                .for_each(|live| index.add(&live.run));
            let runs = index.matching(theirs, wanted, false);
            let instances = runs.iter().flat_map(|key| &self.runs[key].instances);
            let ends = instances
                .filter(|instance| base_name(&instance.task) == task)
                .map(|instance| instance.ended_at);
            Some(ready.max(ends.collect::<Option<Vec<_>>>()?.into_iter().max()?))
        })
    }
}
