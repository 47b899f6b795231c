//! Merges what is pushed of one run with what is recorded, and writes only the difference.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use landfall_scheduler::calendar::{Binding, upstream_ticks};
use landfall_scheduler::instance_graph::Wanted;
use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::{Need, Task, copy_of};
use landfall_store::{
    Attempt, AttemptStatus, Change, Instance, InstanceState, ObservedRun, Run, RunKey, RunState,
    Standing,
};

use super::Tally;
use crate::error::Result;
use crate::leader::{Ledger, Outdated, RunIndex, fresh_instances};
use crate::observed::{
    AttemptOutcome, InstanceOutcome, PushedAttempt, PushedInstance, PushedRun, PushedWorkflow,
    base_name,
};
use crate::{AttemptNotice, Notice};

/// An attempt that ended longer ago is history. It is not announced, and the models are fitted anew.
const NEWS: Millis = Millis::minutes(2);
/// A scheduler that took longer to give an attempt its slots is taken to have had none free.
const LONGEST_TURN: Millis = Millis::seconds(15);
/// An attempt that came later than this was a repair, and shows nothing of its scheduler's delay.
const LONGEST_DELAY: Millis = Millis::hours(12);

/// One run as it will be.
struct Reading {
    run: Run,
    instances: Vec<Instance>,
    /// By position, and then number.
    attempts: Vec<BTreeMap<u32, Attempt>>,
    /// The positions and numbers of the attempts that are new or have changed.
    touched: Vec<(usize, u32)>,
    now: Moment,
}

impl Ledger {
    pub(super) async fn read_run(
        &mut self,
        key: RunKey,
        pushed: &PushedRun,
        tally: &mut Tally,
        now: Moment,
    ) -> Result<()> {
        let (current, live) = (self.current.clone(), &self.runs[&key]);
        let (before, earlier) = (live.run.clone(), live.instances.clone());
        let structure = current
            .as_ref()
            .and_then(|it| it.mirror.workflow(before.source.as_ref()?, &before.workflow));
        let Some(structure) = structure else { return Ok(()) };
        let Some(source) = self.observed_source(&before, names(structure, &earlier, pushed)) else {
            return Ok(());
        };
        let (tasks, run) = (
            &source.version.workflow.tasks,
            Run { external_id: Some(pushed.id.clone()), ..before.clone() },
        );
        let positions: HashMap<&str, usize> = tasks.iter().map(|it| &*it.name).zip(0..).collect();
        let (instances, attempts) =
            (fresh_instances(&run, &source.version), vec![BTreeMap::new(); tasks.len()]);
        let mut reading = Reading { run, instances, attempts, touched: Vec::new(), now };
        // A tick that was given up on, and has come after all, starts afresh.
        for old in earlier.iter().filter(|_| before.external_id.is_some()) {
            if let Some(own) = positions.get(&*old.task).map(|&at| &mut reading.instances[at]) {
                *own = Instance { attempts: old.attempts, ..own.clone().with(old.standing()) };
            }
        }
        for attempt in self.store().attempts(key, None, None, u32::MAX).await? {
            if let Some(&position) = positions.get(&*attempt.task) {
                reading.attempts[position].insert(attempt.number, attempt);
            }
        }

        let sensors: Vec<&str> =
            structure.tasks.iter().filter(|it| it.sensor).map(|it| &*it.name).collect();
        let (mut told, mut is_current) = (Vec::new(), true);
        for instance in &pushed.instances {
            let Some(&position) = positions.get(&*instance.task) else { continue };
            let is_sensor = sensors.contains(&base_name(&instance.task));
            is_current &= reading.hear(position, &tasks[position], instance, is_sensor, self);
            told.push((position, instance, is_sensor));
        }
        let starts = reading.attempts.iter().flat_map(BTreeMap::values).map(|it| it.started_at);
        let end = pushed.ended_at.map(Moment::from);
        if let Some(at) = end.filter(|&at| is_current && starts.max() <= Some(at)) {
            reading.close(at, &told.iter().map(|it| it.0).collect::<Vec<_>>());
        }
        let ends: Vec<_> = reading.instances.iter().map(|it| it.ended_at).collect();
        let mut all_ends: Vec<_> = ends.iter().copied().flatten().collect();
        all_ends.sort_unstable();
        reading.touched.sort_unstable();
        reading.touched.dedup();
        for (position, instance, is_sensor) in told {
            let is_touched =
                |it: &&PushedAttempt| reading.touched.binary_search(&(position, it.number)).is_ok();
            for pushed in instance.attempts.iter().filter(is_touched).collect::<Vec<_>>() {
                let ready = self.ready_at(&reading.run, &tasks[position], &ends);
                let attempt = reading.attempts[position].get_mut(&pushed.number);
                time(attempt.expect("it was touched"), pushed, ready, is_sensor, &all_ends);
            }
        }
        reading.sum_up();

        let Reading { run, instances, attempts, touched, .. } = reading;
        let is_reshaped = before.external_id.is_none()
            || !instances.iter().map(|it| &it.task).eq(earlier.iter().map(|it| &it.task));
        let changed =
            instances.iter().enumerate().filter(|&(at, it)| is_reshaped || *it != earlier[at]);
        let changed: Vec<Instance> = changed.map(|(_, it)| it.clone()).collect();
        if run == before && changed.is_empty() && touched.is_empty() {
            return Ok(());
        }
        for old in earlier.iter().filter(|it| it.state.is_failure()) {
            if positions.get(&*old.task).is_none_or(|&at| !instances[at].state.is_failure()) {
                tally.mended.push((key, base_name(&old.task).to_owned()));
            }
        }
        self.batch.failures += changed.iter().filter(|it| it.state.is_failure()).count() as u64;
        let mut written = Vec::new();
        for (position, number) in touched {
            let (attempt, Instance { owner, state, .. }) =
                (&attempts[position][&number], &instances[position]);
            match attempt.ended_at {
                Some(end) if now - end > NEWS => tally.is_backdated = true,
                Some(_) => {
                    let (run, attempt, owner) = (run.clone(), attempt.clone(), owner.clone());
                    let notice = AttemptNotice { run, attempt, owner, state: *state };
                    self.batch.notices.push(Notice::AttemptEnded(Arc::new(notice)));
                }
                None => {}
            }
            written.push(attempt.clone());
        }
        (tally.pushed.runs, tally.pushed.attempts) =
            (tally.pushed.runs + 1, tally.pushed.attempts + written.len());
        let observed =
            ObservedRun { run: run.clone(), instances: changed, is_reshaped, attempts: written };
        self.batch.changes.push(Change::Observe(Box::new(observed)));
        let running = attempts.iter().flat_map(BTreeMap::values).filter(|it| it.ended_at.is_none());
        let live = self.live(key);
        live.observed_starts = running.map(|it| (it.task.clone(), it.started_at)).collect();
        (live.run, live.instances, live.source) = (run, instances, source.clone());
        self.outdate(Outdated::Plan);
        Ok(())
    }

    /// When all that a task needs had ended, if the runs in memory show that.
    fn ready_at(&self, run: &Run, task: &Task, ends: &[Option<Moment>]) -> Option<Moment> {
        task.needs.iter().try_fold(run.tick, |ready, need| {
            let (workflow, task, window) = match need {
                Need::SameRun { task } => return Some(ready.max(ends[*task]?)),
                Need::OtherRuns { workflow, task, window } => (workflow, task, *window),
            };
            let [own, theirs] = [&run.workflow, workflow].map(|it| self.latest(it).ok());
            let (own, theirs) = (own?.version, theirs?.version);
            let (own, theirs) = (&own.workflow.timetable, &theirs.workflow.timetable);
            let wanted = match upstream_ticks(
                own,
                &run.period(),
                !run.origin.is_on_schedule(),
                theirs,
                window,
            ) {
                Binding::Ticks(ticks) => Wanted::Tick(*ticks.last()?),
                Binding::ByHand { first, last } => Wanted::ByHand { first, last },
                Binding::Never { .. } => return None,
            };
            let mut index = RunIndex::default();
            self.runs
                .values()
                .filter(|it| it.run.workflow == *workflow)
                .for_each(|it| index.add(&it.run));
            let runs = index.matching(theirs, wanted, false);
            let instances = runs.iter().flat_map(|key| &self.runs[key].instances);
            let ends = instances.filter(|it| base_name(&it.task) == task).map(|it| it.ended_at);
            Some(ready.max(ends.collect::<Option<Vec<_>>>()?.into_iter().max()?))
        })
    }
}

impl Reading {
    /// `false` if what is known of the instance is newer than the push.
    fn hear(
        &mut self,
        position: usize,
        task: &Task,
        pushed: &PushedInstance,
        is_sensor: bool,
        ledger: &mut Ledger,
    ) -> bool {
        let known = &mut self.attempts[position];
        let furthest = known.last_key_value().map(|(&number, it)| (number, it.ended_at.is_some()));
        let told = pushed.attempts.iter().map(|it| (it.number, it.ended_at.is_some())).max();
        // A sensor that is running is only waiting.
        for attempt in pushed.attempts.iter().filter(|it| !is_sensor || it.ended_at.is_some()) {
            let earlier = known.get(&attempt.number);
            if earlier.is_some_and(|it| it.ended_at.is_some() || attempt.ended_at.is_none()) {
                continue;
            }
            let id = earlier.map_or_else(|| ledger.keys.next_attempt(), |it| it.id);
            let record = Attempt { id, ..record(&self.run, &task.name, attempt) };
            known.insert(attempt.number, record);
            self.touched.push((position, attempt.number));
        }
        let last = known.values().next_back().cloned();
        let failed = known.values().filter(|it| it.status == AttemptStatus::Failed).count();
        // Each clear gives it all its retries anew.
        let failures = (failed % (usize::from(task.retry.retries) + 1)) as u16;
        let (state, instance) = (pushed.state, &mut self.instances[position]);
        // Pushes may arrive out of order, and an older one says nothing of where it stands.
        let is_older =
            told < furthest && (told.is_some() || state == Some(InstanceOutcome::Waiting));
        if is_older || (told.is_none() && state.is_none()) {
            self.end_strays(position);
            return !is_older;
        }
        let last_end = last.as_ref().and_then(|it| it.ended_at);
        let state = match (state, last.as_ref().map(|it| it.status)) {
            (Some(InstanceOutcome::Success), _) | (None, Some(AttemptStatus::Success)) => {
                InstanceState::Success
            }
            (Some(InstanceOutcome::Skipped), _) => InstanceState::Skipped,
            (Some(InstanceOutcome::Blocked), _) => InstanceState::Blocked,
            (Some(InstanceOutcome::Cancelled), _) | (None, Some(AttemptStatus::Cancelled)) => {
                InstanceState::Cancelled
            }
            (Some(InstanceOutcome::Failed), _) => InstanceState::Failed,
            // A sensor too, if it began before it was known to be one. Its end is still to come.
            (None, Some(AttemptStatus::Running)) => InstanceState::Running,
            _ if is_sensor && told.is_some_and(|(_, has_ended)| !has_ended) => {
                InstanceState::Waiting
            }
            (None, Some(_)) if failures == 0 => InstanceState::Failed,
            (Some(InstanceOutcome::Waiting) | None, _) => InstanceState::Waiting,
        };
        let standing = if state.has_ended() {
            let as_it_was = instance.ended_at.filter(|_| instance.state == state);
            let of_attempt = last_end.filter(|_| told.is_some());
            let at = pushed.ended_at.map(Moment::from).or(of_attempt).or(as_it_was);
            Standing::ended(state, at.unwrap_or(self.now))
        } else {
            let delay = task
                .retry
                .delay_after(failures)
                .filter(|_| failures > 0 && state == InstanceState::Waiting);
            Standing {
                state,
                failures,
                not_before: last_end.zip(delay).map(|(end, delay)| end + delay),
                ended_at: None,
            }
        };
        *instance = Instance {
            attempts: last.map_or(0, |it| it.number),
            ..instance.clone().with(standing)
        };
        self.end_strays(position);
        true
    }

    /// Cancels the attempts that are recorded as running, and cannot be.
    fn end_strays(&mut self, position: usize) {
        let instance = &self.instances[position];
        for attempt in self.attempts[position].values_mut().filter(|it| it.ended_at.is_none()) {
            if instance.state != InstanceState::Running || attempt.number < instance.attempts {
                let end = instance.ended_at.unwrap_or(self.now).max(attempt.started_at);
                (attempt.status, attempt.ended_at) = (AttemptStatus::Cancelled, Some(end));
                self.touched.push((position, attempt.number));
            }
        }
    }

    /// A task that a run without failures never mentioned is taken to have been no part of it.
    fn close(&mut self, at: Moment, mentioned: &[usize]) {
        let has_failure = self.instances.iter().any(|it| it.state.is_failure());
        for position in 0..self.instances.len() {
            let instance = &mut self.instances[position];
            if !instance.state.has_ended() {
                let is_absent =
                    !has_failure && instance.attempts == 0 && !mentioned.contains(&position);
                let state =
                    if is_absent { InstanceState::Skipped } else { InstanceState::Cancelled };
                *instance = instance.clone().with(Standing::ended(state, at));
                self.end_strays(position);
            }
        }
    }

    /// A run with a failed task has failed, whatever its scheduler calls it.
    fn sum_up(&mut self) {
        let has = |state| self.instances.iter().any(|it| it.state == state);
        let ends: Option<Vec<_>> = self.instances.iter().map(|it| it.ended_at).collect();
        self.run.ended_at = ends.and_then(|ends| ends.into_iter().max());
        self.run.started_at =
            self.attempts.iter().flat_map(BTreeMap::values).map(|it| it.started_at).min();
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

/// A run's tasks: those of its workflow, with the copies that it has of each, and then any others
/// that have run in it.
fn names(structure: &PushedWorkflow, earlier: &[Instance], pushed: &PushedRun) -> Vec<String> {
    let mut groups = BTreeMap::<&str, Vec<&str>>::new();
    for instance in &pushed.instances {
        groups.entry(base_name(&instance.task)).or_default().push(&instance.task);
    }
    let mentioned: std::collections::HashSet<&str> = groups.keys().copied().collect();
    for Instance { task, attempts, .. } in earlier {
        if *attempts > 0 || !mentioned.contains(base_name(task)) {
            groups.entry(base_name(task)).or_default().push(task);
        }
    }
    for group in groups.values_mut() {
        group.sort_by_key(|&it| (copy_of(it).map(|(_, index)| index), it));
        group.dedup();
    }
    let mut names = Vec::new();
    for task in &structure.tasks {
        match groups.remove(&*task.name) {
            Some(group) => names.extend(group.into_iter().map(str::to_owned)),
            None => names.extend(task.usual_names()),
        }
    }
    let has_begun = |name: &str| {
        earlier.iter().any(|it| it.task == name && (it.attempts > 0 || it.state.has_ended()))
    };
    let others = groups
        .into_values()
        .flatten()
        .filter(|it| mentioned.contains(base_name(it)) || has_begun(it));
    names.extend(others.map(str::to_owned));
    names
}

/// Without its id.
fn record(run: &Run, task: &str, pushed: &PushedAttempt) -> Attempt {
    let source = run.source.clone().unwrap_or_default();
    Attempt {
        id: Default::default(),
        run: run.id,
        task: task.to_owned(),
        number: pushed.number,
        release: run.release,
        status: match pushed.status {
            AttemptOutcome::Running => AttemptStatus::Running,
            AttemptOutcome::Success => AttemptStatus::Success,
            AttemptOutcome::Failed => AttemptStatus::Failed,
            AttemptOutcome::Cancelled => AttemptStatus::Cancelled,
        },
        stop: None,
        ready_at: pushed.started_at.into(),
        started_at: pushed.started_at.into(),
        ended_at: pushed.ended_at.map(Moment::from),
        exit_code: None,
        message: (pushed.status == AttemptOutcome::Failed)
            .then(|| format!("see its log in {source}")),
        peak_memory: None,
        cpu_time: None,
        row_count: None,
        outputs: BTreeMap::new(),
        features: BTreeMap::new(),
        worker: source,
    }
}

/// Takes the waiting out of a sensor's attempt, and sets `ready_at` so that the time from it to the
/// start is the scheduler's own delay, without any wait for slots. `ends` are the run's, in order.
fn time(
    attempt: &mut Attempt,
    pushed: &PushedAttempt,
    ready: Option<Moment>,
    is_sensor: bool,
    ends: &[Moment],
) {
    if let Some(end) = attempt.ended_at.filter(|_| is_sensor) {
        let ready = ready.filter(|_| attempt.status == AttemptStatus::Success);
        attempt.started_at = ready.unwrap_or(end).clamp(attempt.started_at, end);
    }
    let start = attempt.started_at;
    let ready = ready.filter(|&it| attempt.number == 1 && start - it < LONGEST_DELAY);
    let queued = pushed.queued_at.map(Moment::from).filter(|&it| it <= start);
    let delay_began = match (ready, queued) {
        _ if is_sensor => start,
        (Some(ready), Some(queued)) => {
            let freed = ends[..ends.partition_point(|&it| it <= queued)].last();
            freed.map_or(ready, |&it| it.max(ready)).clamp(queued - LONGEST_TURN, queued)
        }
        (ready, queued) => ready.or(queued).unwrap_or(start),
    };
    attempt.ready_at = delay_began.min(start);
}
