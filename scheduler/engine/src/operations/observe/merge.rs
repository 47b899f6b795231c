//! Merges a pushed run with its stored record, and writes only the difference.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use landfall_model::state::{AttemptStatus, InstanceState, RunState};
use landfall_model::time::{Millis, Moment};
use landfall_project::OPENLINEAGE;
use landfall_scheduler::workflow::{Task, parse_mapped_name};
use landfall_store::{
    Attempt, Change, Instance, InstanceProgress, ObservedRun, Origin, Run, RunKey,
};

use super::start_delay::{StartContext, adjust_times, max_latency, retry_due_at};
use super::{PushSummary, Report};
use crate::error::Result;
use crate::leader::{SchedulerState, Staleness, fresh_instances};
use crate::observed::{PushedAttempt, PushedInstance, PushedRun, PushedWorkflow, base_name};
use crate::{AttemptEvent, EngineEvent, SkipEvent};

/// An attempt that ended longer ago is history: it raises no event, and the models are refitted.
const MAX_EVENT_AGE: Millis = Millis::minutes(2);
const MAX_MESSAGE_BYTES: usize = 2000;

/// A run's state after the push is merged.
struct RunMerge {
    run: Run,
    instances: Vec<Instance>,
    /// Indexed by task position, then by attempt number.
    attempts: Vec<BTreeMap<u32, Attempt>>,
    /// The positions and numbers of the attempts that are new or have changed.
    touched: Vec<(usize, u32)>,
    /// The end of an instance for which the push gives none: its run's end, or else now.
    default_end: Moment,
    now: Moment,
}

impl SchedulerState {
    pub(super) async fn merge_run(
        &mut self,
        key: RunKey,
        pushed: &PushedRun,
        report: Report,
        contended_pools: &HashSet<String>,
        summary: &mut PushSummary,
        now: Moment,
    ) -> Result<()> {
        let (current, live) = (self.current.clone(), &self.runs[&key]);
        let (before, earlier) = (live.run.clone(), live.instances.clone());
        let structure = current.as_ref().and_then(|loaded| {
            loaded.observed_sources.workflow(before.source.as_ref()?, &before.workflow)
        });
        let Some(structure) = structure else { return Ok(()) };
        let kept = if report == Report::Whole { &[][..] } else { &earlier };
        let Some(source) = self.observed_definition(&before, names(structure, kept, pushed)) else {
            return Ok(());
        };
        let (tasks, run) = (
            &source.version.workflow.tasks,
            Run { external_id: Some(pushed.id.clone()), ..before.clone() },
        );
        let positions: HashMap<&str, usize> =
            tasks.iter().map(|task| &*task.name).zip(0..).collect();
        let (instances, attempts) =
            (fresh_instances(&run, &source.version), vec![BTreeMap::new(); tasks.len()]);
        let end = pushed.ended_at.map(Moment::from);
        let (touched, default_end) = (Vec::new(), end.unwrap_or(now));
        let mut merge = RunMerge { run, instances, attempts, touched, default_end, now };
        // A tick that was cancelled as skipped, but is now reported, starts afresh.
        for old in kept.iter().filter(|_| before.external_id.is_some()) {
            if let Some(own) = positions.get(&*old.task).map(|&at| &mut merge.instances[at]) {
                *own = Instance { attempts: old.attempts, ..own.clone().with(old.progress()) };
            }
        }
        let stored = match before.external_id {
            Some(_) => self.store().attempts(key, None, None, u32::MAX).await?,
            None => Vec::new(),
        };
        let reports: HashMap<_, _> =
            pushed.instances.iter().map(|instance| (&instance.task, &instance.attempts)).collect();
        for attempt in stored {
            let mut reports = reports.get(&attempt.task).into_iter().copied().flatten();
            if report == Report::Whole && !reports.any(|pushed| agrees(&attempt, pushed)) {
                self.batch.changes.push(Change::DeleteAttempt(attempt.id));
                summary.is_backdated |=
                    matches!(attempt.status, AttemptStatus::Success | AttemptStatus::Failed);
            } else if let Some(&position) = positions.get(&*attempt.task) {
                merge.attempts[position].insert(attempt.number, attempt);
            }
        }

        let sensors: Vec<&str> =
            structure.tasks.iter().filter(|task| task.sensor).map(|task| &*task.name).collect();
        let (mut reported, mut is_current) = (Vec::new(), true);
        for instance in &pushed.instances {
            let Some(&position) = positions.get(&*instance.task) else { continue };
            let is_sensor = sensors.contains(&base_name(&instance.task));
            is_current &=
                merge.merge_instance(position, &tasks[position], instance, is_sensor, self);
            reported.push((position, instance, is_sensor));
        }
        let starts =
            merge.attempts.iter().flat_map(BTreeMap::values).map(|attempt| attempt.started_at);
        if let Some(at) = end.filter(|&at| is_current && starts.max() <= Some(at)) {
            merge.close(at, &reported.iter().map(|entry| entry.0).collect::<Vec<_>>());
        }
        let ends: Vec<_> = merge.instances.iter().map(|instance| instance.ended_at).collect();
        let mut all_ends: Vec<_> = ends.iter().copied().flatten().collect();
        all_ends.sort_unstable();
        merge.touched.sort_unstable();
        merge.touched.dedup();
        merge.derive_run_state();
        let admitted_at = match merge.touched.is_empty() {
            true => merge.run.tick,
            false => self.admitted_at(&merge.run, structure).await?,
        };
        for (position, instance, is_sensor) in reported {
            let (task, is_backfill) = (&tasks[position], merge.run.origin == Origin::Backfill);
            let is_touched = |attempt: &&PushedAttempt| {
                merge.touched.binary_search(&(position, attempt.number)).is_ok()
            };
            for pushed in instance.attempts.iter().filter(is_touched).collect::<Vec<_>>() {
                let attempts = &mut merge.attempts[position];
                let context = StartContext {
                    ready: self.ready_at(&merge.run, task, &ends),
                    // A backfill's tick says nothing about when it was asked for.
                    admitted_at: (!is_backfill || !task.needs.is_empty()).then_some(admitted_at),
                    retry_due_at: retry_due_at(task, attempts, pushed.number),
                    max_latency: max_latency(&merge.run),
                    is_sensor,
                    may_lack_slots: task
                        .pool_names()
                        .any(|pool| is_backfill || contended_pools.contains(pool)),
                    ends: &all_ends,
                };
                let attempt = attempts.get_mut(&pushed.number).expect("it was touched");
                adjust_times(attempt, pushed, &context);
            }
        }
        merge.derive_run_state();

        let RunMerge { run, instances, attempts, touched, .. } = merge;
        let is_reshaped = before.external_id.is_none()
            || !instances
                .iter()
                .map(|instance| &instance.task)
                .eq(earlier.iter().map(|instance| &instance.task));
        let changed = instances
            .iter()
            .enumerate()
            .filter(|&(at, instance)| is_reshaped || *instance != earlier[at]);
        let changed: Vec<Instance> = changed.map(|(_, instance)| instance.clone()).collect();
        if run == before && changed.is_empty() && touched.is_empty() {
            return Ok(());
        }
        for old in earlier.iter().filter(|instance| instance.state.is_failure()) {
            if positions.get(&*old.task).is_none_or(|&at| !instances[at].state.is_failure()) {
                summary.recovered.push((key, base_name(&old.task).to_owned()));
            }
        }
        self.batch.failures +=
            changed.iter().filter(|instance| instance.state.is_failure()).count() as u64;
        let mut written = Vec::new();
        for (position, number) in touched {
            let (attempt, Instance { owner, state, .. }) =
                (&attempts[position][&number], &instances[position]);
            match attempt.ended_at {
                Some(end) if now - end > MAX_EVENT_AGE => summary.is_backdated = true,
                Some(_) => {
                    let (run, attempt, owner) = (run.clone(), attempt.clone(), owner.clone());
                    let event = AttemptEvent { run, attempt, owner, state: *state };
                    self.batch.events.push(EngineEvent::AttemptEnded(Arc::new(event)));
                }
                None => {}
            }
            written.push(attempt.clone());
        }
        let skips = new_skips(&changed, &earlier);
        let (old, tasks): (Vec<_>, Vec<_>) = skips.partition(|&(_, at)| now - at > MAX_EVENT_AGE);
        summary.is_backdated |= !old.is_empty();
        if !tasks.is_empty() {
            let event = SkipEvent { run: run.clone(), tasks };
            self.batch.events.push(EngineEvent::Skipped(Arc::new(event)));
        }
        (summary.pushed.runs, summary.pushed.attempts) =
            (summary.pushed.runs + 1, summary.pushed.attempts + written.len());
        let observed =
            ObservedRun { run: run.clone(), instances: changed, is_reshaped, attempts: written };
        self.batch.changes.push(Change::Observe(Box::new(observed)));
        let running =
            attempts.iter().flat_map(BTreeMap::values).filter(|attempt| attempt.ended_at.is_none());
        let live = self.live(key);
        live.observed_starts =
            running.map(|attempt| (attempt.task.clone(), attempt.started_at)).collect();
        (live.run, live.instances, live.source) = (run, instances, source.clone());
        self.invalidate(Staleness::Plan);
        self.on_run_observed(&before, &earlier, now).await
    }
}

impl RunMerge {
    /// Merges a pushed instance. Returns `false` if the stored state is newer.
    fn merge_instance(
        &mut self,
        position: usize,
        task: &Task,
        pushed: &PushedInstance,
        is_sensor: bool,
        scheduler: &mut SchedulerState,
    ) -> bool {
        let known = &mut self.attempts[position];
        let stored =
            known.last_key_value().map(|(&number, attempt)| (number, attempt.ended_at.is_some()));
        let reported = pushed
            .attempts
            .iter()
            .map(|attempt| (attempt.number, attempt.ended_at.is_some()))
            .max();
        // A running sensor counts as waiting.
        for attempt in
            pushed.attempts.iter().filter(|attempt| !is_sensor || attempt.ended_at.is_some())
        {
            let earlier = known.get(&attempt.number);
            if earlier
                .is_some_and(|earlier| earlier.ended_at.is_some() || attempt.ended_at.is_none())
            {
                continue;
            }
            let id = earlier.map_or_else(|| scheduler.keys.next_attempt(), |earlier| earlier.id);
            let record = Attempt { id, ..record(&self.run, &task.name, attempt) };
            known.insert(attempt.number, record);
            self.touched.push((position, attempt.number));
        }
        let last = known.values().next_back().cloned();
        let failed =
            known.values().filter(|attempt| attempt.status == AttemptStatus::Failed).count();
        // Each clear resets the retries.
        let failures = (failed % (usize::from(task.retry.retries) + 1)) as u16;
        let (state, instance) = (pushed.state, &mut self.instances[position]);
        // Pushes may arrive out of order, and an older one must not change the state.
        let is_older =
            reported < stored && (reported.is_some() || state == Some(InstanceState::Waiting));
        if is_older || (reported.is_none() && state.is_none()) {
            self.cancel_stale_attempts(position);
            return !is_older;
        }
        let last_end = last.as_ref().and_then(|attempt| attempt.ended_at);
        let state = match (state, last.as_ref().map(|attempt| attempt.status)) {
            (Some(state), _) if state.has_ended() => state,
            (None, Some(AttemptStatus::Success)) => InstanceState::Success,
            (None, Some(AttemptStatus::Cancelled)) => InstanceState::Cancelled,
            // Includes a sensor whose attempt started before the task was known to be a sensor.
            (None, Some(AttemptStatus::Running)) => InstanceState::Running,
            _ if is_sensor && reported.is_some_and(|(_, has_ended)| !has_ended) => {
                InstanceState::Waiting
            }
            (None, Some(_)) if failures == 0 => InstanceState::Failed,
            _ => InstanceState::Waiting,
        };
        let progress = if state.has_ended() {
            let previous = instance.ended_at.filter(|_| instance.state == state);
            let of_attempt = last_end.filter(|_| reported.is_some());
            let at = pushed.ended_at.map(Moment::from).or(of_attempt).or(previous);
            InstanceProgress::ended(state, at.unwrap_or(self.default_end))
        } else {
            let delay = task
                .retry
                .delay_after(failures)
                .filter(|_| failures > 0 && state == InstanceState::Waiting);
            InstanceProgress {
                state,
                failures,
                not_before: last_end.zip(delay).map(|(end, delay)| end + delay),
                ended_at: None,
            }
        };
        *instance = Instance {
            attempts: last.map_or(0, |attempt| attempt.number),
            ..instance.clone().with(progress)
        };
        self.cancel_stale_attempts(position);
        true
    }

    /// Cancels attempts that are recorded as running but cannot still be running.
    fn cancel_stale_attempts(&mut self, position: usize) {
        let instance = &self.instances[position];
        for attempt in
            self.attempts[position].values_mut().filter(|attempt| attempt.ended_at.is_none())
        {
            if instance.state != InstanceState::Running || attempt.number < instance.attempts {
                let end = instance.ended_at.unwrap_or(self.now).max(attempt.started_at);
                (attempt.status, attempt.ended_at) = (AttemptStatus::Cancelled, Some(end));
                self.touched.push((position, attempt.number));
            }
        }
    }

    /// Ends the run. If nothing failed, unreported tasks are assumed not to be part of it.
    fn close(&mut self, at: Moment, reported: &[usize]) {
        let has_failure = self.instances.iter().any(|instance| instance.state.is_failure());
        for position in 0..self.instances.len() {
            let instance = &mut self.instances[position];
            if !instance.state.has_ended() {
                let is_absent =
                    !has_failure && instance.attempts == 0 && !reported.contains(&position);
                let state =
                    if is_absent { InstanceState::Skipped } else { InstanceState::Cancelled };
                *instance = instance.clone().with(InstanceProgress::ended(state, at));
                // The models must not learn a new task as one that past runs chose to skip.
                instance.not_before = is_absent.then_some(at);
                self.cancel_stale_attempts(position);
            }
        }
    }

    /// Derives the run's state. Any failed task fails the run, whatever its scheduler reports.
    fn derive_run_state(&mut self) {
        let has = |state| self.instances.iter().any(|instance| instance.state == state);
        let ends: Option<Vec<_>> =
            self.instances.iter().map(|instance| instance.ended_at).collect();
        self.run.ended_at = ends.and_then(|ends| ends.into_iter().max());
        self.run.started_at =
            self.attempts.iter().flat_map(BTreeMap::values).map(|attempt| attempt.started_at).min();
        self.run.state = match self.run.ended_at {
            None if self.run.started_at.is_none() => RunState::Waiting,
            None => RunState::Running,
            Some(_) if has(InstanceState::Failed) || has(InstanceState::Blocked) => {
                RunState::Failed
            }
            Some(_) if has(InstanceState::Cancelled) => RunState::Cancelled,
            Some(_) => RunState::Success,
        };
    }
}

/// Returns whether a report repeats a stored attempt, or ends it.
fn agrees(stored: &Attempt, pushed: &PushedAttempt) -> bool {
    let end = (pushed.status, pushed.ended_at.map(Moment::from));
    (stored.number, stored.started_at) == (pushed.number, pushed.started_at.into())
        && (stored.ended_at.is_none() || (stored.status, stored.ended_at) == end)
}

/// Returns the tasks that the scheduler has skipped since `earlier`, each with the time.
fn new_skips(changed: &[Instance], earlier: &[Instance]) -> impl Iterator<Item = (String, Moment)> {
    let is_skip = |instance: &&Instance| {
        instance.state == InstanceState::Skipped && instance.not_before.is_none()
    };
    let known: HashSet<_> = earlier.iter().filter(is_skip).map(|skip| &skip.task).collect();
    let new = changed.iter().filter(is_skip).filter(move |skip| !known.contains(&skip.task));
    new.filter_map(|skip| Some((skip.task.clone(), skip.ended_at?)))
}

/// Returns a run's task names: the workflow's tasks and their copies, then any others that ran.
fn names(structure: &PushedWorkflow, earlier: &[Instance], pushed: &PushedRun) -> Vec<String> {
    let mut groups = BTreeMap::<&str, Vec<&str>>::new();
    for instance in &pushed.instances {
        groups.entry(base_name(&instance.task)).or_default().push(&instance.task);
    }
    let mentioned: HashSet<&str> = groups.keys().copied().collect();
    for Instance { task, attempts, .. } in earlier {
        if *attempts > 0 || !mentioned.contains(base_name(task)) {
            groups.entry(base_name(task)).or_default().push(task);
        }
    }
    for group in groups.values_mut() {
        group.sort_by_key(|&name| (parse_mapped_name(name).map(|(_, index)| index), name));
        group.dedup();
    }
    let mut names = Vec::new();
    for task in &structure.tasks {
        match groups.remove(&*task.name) {
            Some(group) => names.extend(group.into_iter().map(str::to_owned)),
            None => names.extend(task.default_names()),
        }
    }
    let has_started = |name: &str| {
        earlier.iter().any(|instance| {
            instance.task == name && (instance.attempts > 0 || instance.state.has_ended())
        })
    };
    let others = groups
        .into_values()
        .flatten()
        .filter(|name| mentioned.contains(base_name(name)) || has_started(name));
    names.extend(others.map(str::to_owned));
    names
}

/// Builds an attempt's record, without an id.
fn record(run: &Run, task: &str, pushed: &PushedAttempt) -> Attempt {
    let source = run.source.clone().unwrap_or_default();
    Attempt {
        id: Default::default(),
        run: run.id,
        task: task.to_owned(),
        number: pushed.number,
        release: run.release,
        status: pushed.status,
        stop: None,
        ready_at: pushed.started_at.into(),
        started_at: pushed.started_at.into(),
        ended_at: pushed.ended_at.map(Moment::from),
        exit_code: None,
        message: (pushed.status == AttemptStatus::Failed).then(|| match &pushed.message {
            Some(message) => message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned(),
            None if source == OPENLINEAGE => "its event gave no message".to_owned(),
            None => format!("see its log in {source}"),
        }),
        peak_memory: None,
        cpu_time: None,
        row_count: pushed.rows,
        outputs: BTreeMap::new(),
        features: BTreeMap::new(),
        worker: source,
    }
}
