//! The leader's copy of the live records. Each change is applied here and queued for commit.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use landfall_model::state::{InstanceState, RunState};
use landfall_model::time::{Millis, Moment, Tick};
use landfall_scheduler::calendar::deadline_in_chain;
use landfall_scheduler::events::{EventQueues, Subscribers};
use landfall_store::{
    Attempt, AttemptKey, BackfillKey, Boost, Change, Cleanup, Instance, InstanceProgress, LastKeys,
    LogChunk, Origin, Outputs, ReleaseKey, RerunEdge, Run, RunKey, RunParams, Stop, Store,
    WorkflowState,
};

use super::losses::LossBackoff;
use super::peaks::MemoryEstimates;
use super::placement::RunningAttempt;
use crate::error::Result;
use crate::releases::{WorkflowVersion, name_of};
use crate::worker::Order;
use crate::{Engine, EngineError, EngineEvent, LoadedRelease, Mode, Refusal, now};

/// A failed run stays in the plan for this long after its last deadline.
pub(super) const KEEP_AFTER_DEADLINE: Millis = Millis::hours(1);
/// How far back a restart looks for failed runs to keep in the plan.
const FAILED_RUN_LOOKBACK: Millis = Millis::days(35);

pub(crate) struct SchedulerState {
    pub engine: Engine,
    pub keys: LastKeys,
    pub current: Option<Arc<LoadedRelease>>,
    pub workflows: BTreeMap<String, WorkflowState>,
    /// Ticks past their workflow's cursor that a backfill has run.
    pub backfilled_ahead: HashSet<(String, Moment)>,
    /// The previous cursor of each workflow that has skipped ticks since the last plan.
    pub earlier_cursors: HashMap<String, Moment>,
    /// Keyed by the downstream run.
    pub rerun_edges: HashMap<RunKey, Vec<RerunEdge>>,
    /// Every open run, and the ended ones that the plan or a command has needed.
    pub runs: BTreeMap<RunKey, LiveRun>,
    /// The running attempts, each with its task's position.
    pub attempts: BTreeMap<AttemptKey, (Attempt, usize)>,
    pub cleanups: BTreeMap<AttemptKey, Cleanup>,
    pub subscribers: Subscribers,
    pub event_queues: EventQueues,
    pub boosts: Vec<Boost>,
    pub peaks: MemoryEstimates,
    pub losses: LossBackoff,
    pub batch: Batch,
    pub staleness: Staleness,
}

pub(crate) struct LiveRun {
    pub run: Run,
    /// In the order of the version's tasks.
    pub instances: Vec<Instance>,
    pub source: RunDefinition,
    /// The outputs of each task's latest attempt. A test run has those that stand in for its
    /// upstream tasks', by their names under `needs`.
    pub outputs: HashMap<String, Outputs>,
    pub running: HashMap<String, AttemptKey>,
    /// For an observed run: each running attempt's start, by task. These are not in
    /// [`SchedulerState::attempts`], because no worker runs them.
    pub observed_starts: HashMap<String, Moment>,
    /// When the run was created or last reopened.
    pub opened_at: Moment,
}

/// The workflow version that a run follows.
#[derive(Clone)]
pub(crate) struct RunDefinition {
    pub release: ReleaseKey,
    pub version: Arc<WorkflowVersion>,
    /// Keeps the release in the cache.
    pub _loaded: Option<Arc<LoadedRelease>>,
}

/// One cycle's changes, and the actions to take after they are committed.
#[derive(Default)]
pub(crate) struct Batch {
    pub changes: Vec<Change>,
    pub orders: Vec<Order>,
    pub events: Vec<EngineEvent>,
    pub failures: u64,
    pub is_replanned: bool,
}

/// What must be recomputed before the next decision. Each level includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Staleness {
    Nothing,
    Ranks,
    Plan,
    /// Reload the whole state after the commit.
    NeedsReload,
}

impl RunDefinition {
    pub fn of(loaded: &Arc<LoadedRelease>, workflow: &str) -> Result<Self, Refusal> {
        let version = Arc::clone(loaded.version(workflow)?);
        Ok(Self { release: loaded.release.id, version, _loaded: Some(Arc::clone(loaded)) })
    }

    /// Adds the items of run-time lists that are among these task names.
    pub fn with_items<'a>(self, names: impl IntoIterator<Item = &'a str>) -> Self {
        match self.version.with_items(names) {
            Some(version) => Self { version: Arc::new(version), ..self },
            None => self,
        }
    }

    pub fn with_items_of(self, instances: &[Instance]) -> Self {
        self.with_items(instances.iter().map(|instance| &*instance.task))
    }

    pub fn detached(version: WorkflowVersion) -> Self {
        Self { release: version.release, version: Arc::new(version), _loaded: None }
    }
}

impl LiveRun {
    pub(super) fn new(run: Run, instances: Vec<Instance>, source: RunDefinition) -> Self {
        let (outputs, running, observed_starts) = Default::default();
        Self {
            opened_at: run.created_at,
            run,
            instances,
            source,
            outputs,
            running,
            observed_starts,
        }
    }

    pub fn task_names(&self) -> impl Iterator<Item = String> {
        self.instances.iter().map(|instance| instance.task.clone())
    }

    pub fn position(&self, task: &str) -> Result<usize, Refusal> {
        let position = self.instances.iter().position(|instance| instance.task == task);
        position.ok_or_else(|| {
            Refusal::NotFound(format!("no task named `{task}` in run {}", self.run.id))
        })
    }
}

impl SchedulerState {
    pub async fn load(engine: &Engine, keys: LastKeys) -> Result<Self> {
        let (store, now) = (engine.store(), now());
        let current = match engine.current_release().await {
            // Carry on without a release, so that a new one can be published.
            Err(EngineError::UnreadableRelease { .. }) => None,
            current => current?,
        };
        let states = store.workflow_states().await?.into_iter();
        let mut scheduler = Self {
            engine: engine.clone(),
            keys,
            current,
            workflows: states.map(|state| (state.name.clone(), state)).collect(),
            backfilled_ahead: store.ticks_past_cursors().await?.into_iter().collect(),
            earlier_cursors: HashMap::new(),
            rerun_edges: HashMap::new(),
            runs: BTreeMap::new(),
            attempts: BTreeMap::new(),
            cleanups: store.cleanups().await?.into_iter().map(|own| (own.id, own)).collect(),
            subscribers: Subscribers::default(),
            event_queues: EventQueues::default(),
            boosts: store.boosts(now).await?,
            peaks: MemoryEstimates::default(),
            losses: LossBackoff::of(store.consecutive_losses().await?),
            batch: Batch::default(),
            staleness: Staleness::Plan,
        };
        scheduler.peaks.extend(store.memory_peaks().await?);
        for edge in store.rerun_edges().await? {
            scheduler.rerun_edges.entry(edge.run).or_default().push(edge);
        }
        let watched =
            store.failed_before_deadline(now - FAILED_RUN_LOOKBACK, now - KEEP_AFTER_DEADLINE);
        for run in store.open_runs().await?.into_iter().chain(watched.await?) {
            scheduler.load_run(run, true).await?;
        }
        scheduler.load_events().await?;
        scheduler.load_failed_causes(now).await?;
        for attempt in store.running_attempts().await? {
            let Some(live) = scheduler.runs.get_mut(&attempt.run) else { continue };
            if live.run.source.is_some() {
                live.observed_starts.insert(attempt.task, attempt.started_at);
                continue;
            }
            let Ok(position) = live.position(&attempt.task) else { continue };
            live.running.insert(attempt.task.clone(), attempt.id);
            scheduler.attempts.insert(attempt.id, (attempt, position));
        }
        Ok(scheduler)
    }

    pub fn store(&self) -> &Store {
        self.engine.store()
    }

    pub fn invalidate(&mut self, staleness: Staleness) {
        self.staleness = self.staleness.max(staleness);
    }

    /// Returns a workflow's definition in the current release.
    pub fn latest(&self, workflow: &str) -> Result<RunDefinition, Refusal> {
        RunDefinition::of(
            self.current.as_ref().ok_or_else(|| Refusal::no_workflow(workflow))?,
            workflow,
        )
    }

    pub fn is_paused(&self, workflow: &str) -> bool {
        self.workflows.get(workflow).is_some_and(|state| state.paused_by.is_some())
    }

    pub fn live(&mut self, run: RunKey) -> &mut LiveRun {
        self.runs.get_mut(&run).expect("a run is loaded before it is changed")
    }

    /// Loads a stored run into memory if it is not there, optionally with its release.
    pub async fn load_run(&mut self, run: Run, with_release: bool) -> Result<&LiveRun> {
        let key = run.id;
        if !self.runs.contains_key(&key) {
            let instances = self.store().instances_of(key).await?;
            let own =
                if with_release { self.load_definition(&run, &instances).await? } else { None };
            let outputs = match run.origin {
                Origin::Test => {
                    let inputs = self.store().test_inputs(key).await?;
                    inputs.iter().flat_map(|inputs| inputs.values()).collect()
                }
                _ => self.store().outputs_of(key).await?.into_iter().collect(),
            };
            let live = LiveRun {
                source: own.unwrap_or_else(|| self.minimal_definition(&run, &instances)),
                outputs,
                running: HashMap::new(),
                observed_starts: HashMap::new(),
                opened_at: run.created_at,
                instances,
                run,
            };
            self.runs.insert(key, live);
        }
        Ok(&self.runs[&key])
    }

    /// Returns a definition for an ended run, for which the plan needs only task names.
    pub fn minimal_definition(&self, run: &Run, instances: &[Instance]) -> RunDefinition {
        let latest = self.latest(&run.workflow).ok().filter(|_| !run.is_open());
        latest
            .filter(|latest| latest.version.workflow.observed.is_some() == run.source.is_some())
            .filter(|latest| matches_tasks(&latest.version, instances))
            .unwrap_or_else(|| RunDefinition::detached(WorkflowVersion::names_only(run, instances)))
    }

    /// Builds the run for a tick, to pass to [`Self::add_run`].
    pub fn new_run(&mut self, workflow: &str, tick: Tick, origin: Origin, now: Moment) -> Run {
        Run {
            id: self.keys.next_run(),
            workflow: workflow.to_owned(),
            tick: tick.at,
            period_start: tick.period_start,
            period_end: Some(tick.period_end).filter(|&end| end != tick.at),
            ds: tick.ds,
            origin,
            release: ReleaseKey::default(),
            params: RunParams::new(),
            backfill: None,
            state: RunState::Waiting,
            created_at: now,
            created_by: None,
            started_at: None,
            ended_at: None,
            source: self.source_of(workflow).map(str::to_owned),
            external_id: None,
            events: Vec::new(),
            cause_tick: None,
            running_since: None,
            ran_for: None,
        }
    }

    pub fn add_run(&mut self, run: Run, source: RunDefinition) -> &Run {
        let run = Run { release: source.release, ..run };
        let instances = fresh_instances(&run, &source.version);
        self.batch.changes.push(Change::AddRun(run.clone(), instances.clone()));
        let live = LiveRun::new(run, instances, source);
        &self.runs.entry(live.run.id).or_insert(live).run
    }

    /// Moves a run to a release and resets the named tasks. The release must contain every running
    /// task.
    pub fn reopen(
        &mut self,
        key: RunKey,
        source: RunDefinition,
        to_rerun: &HashSet<String>,
        backfill: Option<BackfillKey>,
        now: Moment,
    ) {
        for position in 0..self.live(key).instances.len() {
            if to_rerun.contains(&self.runs[&key].instances[position].task) {
                self.give_up_resuming(key, position, InstanceState::Waiting);
            }
        }
        let live = self.runs.get_mut(&key).expect("a run is loaded before it is changed");
        let source = source.with_items_of(&live.instances);
        let earlier: HashMap<&str, _> =
            live.instances.iter().map(|instance| (&*instance.task, instance)).collect();
        let (mut instances, mut to_stop) =
            (fresh_instances(&live.run, &source.version), Vec::new());
        for (position, instance) in instances.iter_mut().enumerate() {
            let Some(earlier) = earlier.get(&*instance.task) else { continue };
            let (running, is_cleared) =
                (live.running.get(&earlier.task), to_rerun.contains(&earlier.task));
            instance.attempts = earlier.attempts;
            if running.is_some() || !is_cleared {
                *instance = instance.clone().with(earlier.progress());
            }
            if !is_cleared {
                instance.intervention.clone_from(&earlier.intervention);
            }
            if let Some(&attempt) = running {
                self.attempts.entry(attempt).and_modify(|entry| entry.1 = position);
                to_stop.extend(is_cleared.then_some(attempt));
            }
        }
        if !live.run.is_open() {
            // A run that is repeated whole is timed afresh.
            let is_whole = live.instances.iter().all(|own| to_rerun.contains(&own.task));
            let ran_for = live.run.duration().map(|own| if is_whole { Millis::ZERO } else { own });
            (live.run.state, live.run.ended_at, live.run.ran_for) =
                (RunState::Waiting, None, ran_for);
        }
        (live.run.release, live.run.backfill) = (source.release, backfill.or(live.run.backfill));
        (live.instances, live.source, live.opened_at) = (instances.clone(), source, now);
        let Run { id: run, release, backfill, ran_for, .. } = live.run;
        self.batch.changes.push(Change::ReopenRun { run, release, backfill, ran_for, instances });
        to_stop.into_iter().for_each(|attempt| self.stop(attempt, Stop::Clear));
        self.invalidate(Staleness::Plan);
    }

    pub fn set_progress(&mut self, run: RunKey, position: usize, progress: InstanceProgress) {
        if progress.state.has_ended() {
            self.give_up_resuming(run, position, progress.state);
        }
        let instance = &mut self.live(run).instances[position];
        let has_changed = instance.state != progress.state;
        (instance.state, instance.failures) = (progress.state, progress.failures);
        (instance.not_before, instance.ended_at) = (progress.not_before, progress.ended_at);
        let task = instance.task.clone();
        self.batch.failures += u64::from(progress.state.is_failure());
        self.batch.changes.push(Change::SetInstance { run, task, progress });
        if has_changed {
            self.on_instance_changed(run, position);
        }
    }

    /// Stops a running attempt. `stop` decides the instance's state afterwards.
    pub fn stop(&mut self, attempt: AttemptKey, stop: Stop) {
        let Some((record, _)) = self.attempts.get_mut(&attempt) else { return };
        record.stop = Some(stop);
        self.batch.changes.push(Change::StopAttempt(attempt, stop));
        self.batch.orders.push(Order::Kill { attempt, worker: record.worker.clone() });
    }

    pub fn end_run(&mut self, key: RunKey, state: RunState, now: Moment) {
        let run = &mut self.live(key).run;
        if run.is_open() {
            run.end(state, now);
            let event = EngineEvent::RunEnded(Arc::new(run.clone()));
            self.batch.changes.push(Change::EndRun(key, state, now));
            self.batch.events.push(event);
            self.on_run_ended(key);
        }
    }

    pub fn append_logs(&mut self, chunks: Vec<LogChunk>) {
        if self.engine.settings().mode == Mode::Foreground {
            for chunk in &chunks {
                let Some((attempt, _)) = self.attempts.get(&chunk.attempt) else { continue };
                let text = String::from_utf8_lossy(&chunk.bytes).into_owned();
                self.batch.events.push(EngineEvent::Printed { task: attempt.task.clone(), text });
            }
        }
        if !chunks.is_empty() {
            self.batch.changes.push(Change::AppendLogs(chunks));
        }
    }

    /// Reloads `pruned_through`, so that a deleted run is not mistaken for a missing one.
    pub async fn refresh_pruned_through(&mut self) -> Result<()> {
        for stored in self.store().workflow_states().await? {
            if let Some(state) = self.workflows.get_mut(&stored.name) {
                state.pruned_through = stored.pruned_through;
            }
        }
        Ok(())
    }

    pub(super) fn running_attempts(&self) -> impl Iterator<Item = RunningAttempt<'_>> {
        self.attempts.values().map(|(attempt, position)| {
            let live = &self.runs[&attempt.run];
            RunningAttempt {
                attempt: attempt.id,
                worker: &attempt.worker,
                queue: &live.source.version.workflow.tasks[*position].queue,
                memory: self.peaks.of(&live.run.workflow, &attempt.task),
                since: attempt.started_at,
            }
        })
    }

    /// Builds an observed run's definition from the current structure and the run's own tasks.
    pub fn observed_definition(&self, run: &Run, tasks: Vec<String>) -> Option<RunDefinition> {
        let current = self.current.as_ref()?;
        let workflow = current.observed_sources.workflow_with_tasks(
            &current.project,
            run.source.as_ref()?,
            &run.workflow,
            tasks,
        )?;
        Some(RunDefinition::detached(WorkflowVersion::new(
            run.release,
            &current.project,
            Arc::new(workflow),
            &[],
        )))
    }

    /// Returns `None` if the release is unreadable, which fails only this run's attempts.
    async fn load_definition(
        &self,
        run: &Run,
        instances: &[Instance],
    ) -> Result<Option<RunDefinition>> {
        if run.source.is_some() {
            return Ok(self.observed_definition(
                run,
                instances.iter().map(|instance| instance.task.clone()).collect(),
            ));
        }
        let loaded = match self.engine.release(run.release).await {
            Err(EngineError::UnreadableRelease { .. } | EngineError::Refused(_)) => {
                return Ok(None);
            }
            loaded => loaded?,
        };
        let source = match (run.origin, instances) {
            (Origin::Test, [instance]) => {
                let test = WorkflowVersion::for_test(
                    run.release,
                    &loaded.project,
                    &run.workflow,
                    &instance.task,
                );
                test.map(RunDefinition::detached)
            }
            _ => RunDefinition::of(&loaded, &run.workflow),
        };
        let source = source.ok().map(|source| source.with_items_of(instances));
        Ok(source.filter(|source| matches_tasks(&source.version, instances)))
    }
}

fn matches_tasks(version: &WorkflowVersion, instances: &[Instance]) -> bool {
    version
        .workflow
        .tasks
        .iter()
        .map(|task| &task.name)
        .eq(instances.iter().map(|instance| &instance.task))
}

pub(crate) fn fresh_instances(run: &Run, version: &WorkflowVersion) -> Vec<Instance> {
    let workflow = if run.origin == Origin::Alone { version.alone() } else { &version.workflow };
    let instances = workflow.tasks.iter().zip(0..).map(|(task, position)| Instance {
        run: run.id,
        task: task.name.clone(),
        position,
        owner: task.owner.clone(),
        upstream: task.needs.iter().map(|need| name_of(need, workflow)).collect(),
        pool: task.pool_names().next().map(str::to_owned),
        deadline: (task.sla.filter(|_| run.origin != Origin::Backfill && !run.follows_backfill()))
            .map(|sla| {
                deadline_in_chain(sla.due, &run.period(), run.cause_tick, workflow.timetable.zone())
            }),
        state: InstanceState::Waiting,
        attempts: 0,
        failures: 0,
        not_before: None,
        ended_at: None,
        intervention: None,
    });
    instances.collect()
}
