//! The leader's copy of the live records. Each change is made here and noted for the next commit.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use landfall_scheduler::calendar::{Tick, deadline};
use landfall_scheduler::time::{Millis, Moment};
use landfall_store::{
    Attempt, AttemptKey, BackfillKey, Boost, Change, Instance, InstanceState, LastKeys, LogChunk,
    Origin, Outputs, ReleaseKey, RerunEdge, Run, RunKey, RunParams, RunState, Standing, Stop,
    Store, WorkflowState,
};

use super::losses::Losses;
use super::peaks::Peaks;
use super::placement::Occupant;
use crate::error::Result;
use crate::releases::{Version, name_of};
use crate::worker::Order;
use crate::{Engine, EngineError, LoadedRelease, Mode, Notice, Refusal, now};

/// A failed run stays in the plan for this long after its last deadline.
pub(super) const WATCHED_PAST_DEADLINE: Millis = Millis::hours(1);
/// How far back a restart looks for such runs.
const LONGEST_WATCH: Millis = Millis::days(35);

pub(crate) struct Ledger {
    pub engine: Engine,
    pub keys: LastKeys,
    pub current: Option<Arc<LoadedRelease>>,
    pub workflows: BTreeMap<String, WorkflowState>,
    /// Ticks past their workflow's cursor that a backfill has run.
    pub ahead: HashSet<(String, Moment)>,
    /// Where the cursors stood that have passed over ticks since the last plan.
    pub earlier_cursors: HashMap<String, Moment>,
    /// By the run that they lead to.
    pub rerun_edges: HashMap<RunKey, Vec<RerunEdge>>,
    /// Every open run, and the ended ones that the plan or a command has needed.
    pub runs: BTreeMap<RunKey, LiveRun>,
    /// The running attempts, each with its task's position.
    pub attempts: BTreeMap<AttemptKey, (Attempt, usize)>,
    pub boosts: Vec<Boost>,
    pub peaks: Peaks,
    pub losses: Losses,
    pub batch: Batch,
    pub outdated: Outdated,
}

pub(crate) struct LiveRun {
    pub run: Run,
    /// In the positions of the version's tasks.
    pub instances: Vec<Instance>,
    pub source: Source,
    /// Of each task's latest attempt.
    pub outputs: HashMap<String, Outputs>,
    pub running: HashMap<String, AttemptKey>,
    /// Of an observed run: when each running attempt started, by task. They are not among the
    /// ledger's `attempts`, since no worker has them.
    pub observed_starts: HashMap<String, Moment>,
    /// When it was made or last reopened.
    pub opened_at: Moment,
}

/// What a run follows.
#[derive(Clone)]
pub(crate) struct Source {
    pub release: ReleaseKey,
    pub version: Arc<Version>,
    /// Held so that the shelf goes on sharing it.
    pub _loaded: Option<Arc<LoadedRelease>>,
}

/// One turn's changes, and what is to follow once they are committed.
#[derive(Default)]
pub(crate) struct Batch {
    pub changes: Vec<Change>,
    pub orders: Vec<Order>,
    pub notices: Vec<Notice>,
    pub failures: u64,
    pub is_replanned: bool,
}

/// What must be worked out again before anything more is decided. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outdated {
    Nothing,
    Ranks,
    Plan,
    /// The ledger itself is to be read again, after the commit.
    Everything,
}

impl Source {
    pub fn of(loaded: &Arc<LoadedRelease>, workflow: &str) -> Result<Self, Refusal> {
        let version = Arc::clone(loaded.version(workflow)?);
        Ok(Self { release: loaded.release.id, version, _loaded: Some(Arc::clone(loaded)) })
    }

    pub fn detached(version: Version) -> Self {
        Self { release: version.release, version: Arc::new(version), _loaded: None }
    }
}

impl LiveRun {
    /// A run that has just been made.
    pub(super) fn new(run: Run, instances: Vec<Instance>, source: Source) -> Self {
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
        let position = self.instances.iter().position(|it| it.task == task);
        position.ok_or_else(|| {
            Refusal::NotFound(format!("no task named `{task}` in run {}", self.run.id))
        })
    }
}

impl Ledger {
    pub async fn load(engine: &Engine, keys: LastKeys) -> Result<Self> {
        let (store, now) = (engine.store(), now());
        let current = match engine.current_release().await {
            // It must still be possible to publish a better one.
            Err(EngineError::UnreadableRelease { .. }) => None,
            current => current?,
        };
        let states = store.workflow_states().await?.into_iter();
        let mut ledger = Self {
            engine: engine.clone(),
            keys,
            current,
            workflows: states.map(|state| (state.name.clone(), state)).collect(),
            ahead: store.ticks_past_cursors().await?.into_iter().collect(),
            earlier_cursors: HashMap::new(),
            rerun_edges: HashMap::new(),
            runs: BTreeMap::new(),
            attempts: BTreeMap::new(),
            boosts: store.boosts(now).await?,
            peaks: Peaks::default(),
            losses: Losses::of(store.losses_in_a_row().await?),
            batch: Batch::default(),
            outdated: Outdated::Plan,
        };
        ledger.peaks.extend(store.peaks().await?);
        for edge in store.rerun_edges().await? {
            ledger.rerun_edges.entry(edge.run).or_default().push(edge);
        }
        let watched =
            store.failed_before_deadline(now - LONGEST_WATCH, now - WATCHED_PAST_DEADLINE);
        for run in store.open_runs().await?.into_iter().chain(watched.await?) {
            ledger.hold(run, true).await?;
        }
        for attempt in store.running_attempts().await? {
            let Some(live) = ledger.runs.get_mut(&attempt.run) else { continue };
            if live.run.source.is_some() {
                live.observed_starts.insert(attempt.task, attempt.started_at);
                continue;
            }
            let Ok(position) = live.position(&attempt.task) else { continue };
            live.running.insert(attempt.task.clone(), attempt.id);
            ledger.attempts.insert(attempt.id, (attempt, position));
        }
        Ok(ledger)
    }

    pub fn store(&self) -> &Store {
        self.engine.store()
    }

    pub fn outdate(&mut self, outdated: Outdated) {
        self.outdated = self.outdated.max(outdated);
    }

    /// A workflow of the current release.
    pub fn latest(&self, workflow: &str) -> Result<Source, Refusal> {
        Source::of(self.current.as_ref().ok_or_else(|| Refusal::no_workflow(workflow))?, workflow)
    }

    pub fn is_paused(&self, workflow: &str) -> bool {
        self.workflows.get(workflow).is_some_and(|state| state.paused_by.is_some())
    }

    pub fn live(&mut self, run: RunKey) -> &mut LiveRun {
        self.runs.get_mut(&run).expect("a run is held before it is changed")
    }

    /// Reads a stored run into memory, unless it is there. Its release is read if asked for.
    pub async fn hold(&mut self, run: Run, with_release: bool) -> Result<&LiveRun> {
        let key = run.id;
        if !self.runs.contains_key(&key) {
            let instances = self.store().instances_of(key).await?;
            let own = if with_release { self.own_source(&run, &instances).await? } else { None };
            let live = LiveRun {
                source: own.unwrap_or_else(|| self.light_source(&run, &instances)),
                outputs: self.store().outputs_of(key).await?.into_iter().collect(),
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

    /// For an ended run, of which the plan needs only the tasks' names.
    pub fn light_source(&self, run: &Run, instances: &[Instance]) -> Source {
        let latest = self.latest(&run.workflow).ok().filter(|_| !run.is_open());
        latest
            .filter(|latest| latest.version.workflow.observed.is_some() == run.source.is_some())
            .filter(|latest| fits(&latest.version, instances))
            .unwrap_or_else(|| Source::detached(Version::names_only(run, instances)))
    }

    /// A run of a tick, for [`Self::add_run`].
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
        }
    }

    pub fn add_run(&mut self, run: Run, source: Source) -> &Run {
        let run = Run { release: source.release, ..run };
        let instances = fresh_instances(&run, &source.version);
        self.batch.changes.push(Change::AddRun(run.clone(), instances.clone()));
        let live = LiveRun::new(run, instances, source);
        &self.runs.entry(live.run.id).or_insert(live).run
    }

    /// Puts a run on a release, and lets the named tasks run again. The caller has made sure that
    /// the release has every task that is running.
    pub fn reopen(
        &mut self,
        key: RunKey,
        source: Source,
        again: &HashSet<String>,
        backfill: Option<BackfillKey>,
        now: Moment,
    ) {
        let live = self.runs.get_mut(&key).expect("a run is held before it is changed");
        let earlier: HashMap<&str, _> = live.instances.iter().map(|it| (&*it.task, it)).collect();
        let (mut instances, mut to_stop) =
            (fresh_instances(&live.run, &source.version), Vec::new());
        for (position, instance) in instances.iter_mut().enumerate() {
            let Some(earlier) = earlier.get(&*instance.task) else { continue };
            let (running, is_cleared) =
                (live.running.get(&earlier.task), again.contains(&earlier.task));
            instance.attempts = earlier.attempts;
            if running.is_some() || !is_cleared {
                *instance = instance.clone().with(earlier.standing());
            }
            if let Some(&attempt) = running {
                self.attempts.entry(attempt).and_modify(|it| it.1 = position);
                to_stop.extend(is_cleared.then_some(attempt));
            }
        }
        if live.run.ended_at.take().is_some() {
            live.run.state = RunState::Waiting;
        }
        (live.run.release, live.run.backfill) = (source.release, backfill.or(live.run.backfill));
        (live.instances, live.source, live.opened_at) = (instances.clone(), source, now);
        let Run { release, backfill, .. } = live.run;
        self.batch.changes.push(Change::ReopenRun { run: key, release, backfill, instances });
        to_stop.into_iter().for_each(|attempt| self.stop(attempt, Stop::Clear));
        self.outdate(Outdated::Plan);
    }

    pub fn set(&mut self, run: RunKey, position: usize, standing: Standing) {
        let instance = &mut self.live(run).instances[position];
        (instance.state, instance.failures) = (standing.state, standing.failures);
        (instance.not_before, instance.ended_at) = (standing.not_before, standing.ended_at);
        let task = instance.task.clone();
        self.batch.failures += u64::from(standing.state.is_failure());
        self.batch.changes.push(Change::SetInstance { run, task, standing });
    }

    /// Tells a running attempt to stop. `stop` says what becomes of its instance when it has.
    pub fn stop(&mut self, attempt: AttemptKey, stop: Stop) {
        let Some((record, _)) = self.attempts.get_mut(&attempt) else { return };
        record.stop = Some(stop);
        self.batch.changes.push(Change::StopAttempt(attempt, stop));
        self.batch.orders.push(Order::Kill { attempt, worker: record.worker.clone() });
    }

    pub fn end_run(&mut self, key: RunKey, state: RunState, now: Moment) {
        let run = &mut self.live(key).run;
        if run.is_open() {
            (run.state, run.ended_at) = (state, Some(now));
            let notice = Notice::RunEnded(Arc::new(run.clone()));
            self.batch.changes.push(Change::EndRun(key, state, now));
            self.batch.notices.push(notice);
        }
    }

    pub fn append_logs(&mut self, chunks: Vec<LogChunk>) {
        if self.engine.settings().mode == Mode::Foreground {
            for chunk in &chunks {
                let Some((attempt, _)) = self.attempts.get(&chunk.attempt) else { continue };
                let text = String::from_utf8_lossy(&chunk.bytes).into_owned();
                self.batch.notices.push(Notice::Printed { task: attempt.task.clone(), text });
            }
        }
        if !chunks.is_empty() {
            self.batch.changes.push(Change::AppendLogs(chunks));
        }
    }

    /// Learns how far retention has got, so that a removed run is not taken for a missing one.
    pub async fn note_pruning(&mut self) -> Result<()> {
        for stored in self.store().workflow_states().await? {
            if let Some(state) = self.workflows.get_mut(&stored.name) {
                state.pruned_through = stored.pruned_through;
            }
        }
        Ok(())
    }

    pub(super) fn occupants(&self) -> impl Iterator<Item = Occupant<'_>> {
        self.attempts.values().map(|(attempt, position)| {
            let live = &self.runs[&attempt.run];
            Occupant {
                attempt: attempt.id,
                worker: &attempt.worker,
                queue: &live.source.version.workflow.tasks[*position].queue,
                memory: self.peaks.of(&live.run.workflow, &attempt.task),
                since: attempt.started_at,
            }
        })
    }

    /// An observed run follows today's structure, with the tasks that it has itself.
    pub fn observed_source(&self, run: &Run, tasks: Vec<String>) -> Option<Source> {
        let current = self.current.as_ref()?;
        let workflow =
            current.mirror.shaped(&current.project, run.source.as_ref()?, &run.workflow, tasks)?;
        Some(Source::detached(Version::new(run.release, &current.project, Arc::new(workflow), &[])))
    }

    /// `None` if the release cannot be read any more, which fails only this run's attempts.
    async fn own_source(&self, run: &Run, instances: &[Instance]) -> Result<Option<Source>> {
        if run.source.is_some() {
            return Ok(
                self.observed_source(run, instances.iter().map(|it| it.task.clone()).collect())
            );
        }
        let loaded = match self.engine.release(run.release).await {
            Err(EngineError::UnreadableRelease { .. } | EngineError::Refused(_)) => {
                return Ok(None);
            }
            loaded => loaded?,
        };
        let source = match (run.origin, instances) {
            (Origin::Test, [instance]) => {
                let test =
                    Version::for_test(run.release, &loaded.project, &run.workflow, &instance.task);
                test.map(Source::detached)
            }
            _ => Source::of(&loaded, &run.workflow),
        };
        Ok(source.ok().filter(|source| fits(&source.version, instances)))
    }
}

fn fits(version: &Version, instances: &[Instance]) -> bool {
    version.workflow.tasks.iter().map(|it| &it.name).eq(instances.iter().map(|it| &it.task))
}

pub(crate) fn fresh_instances(run: &Run, version: &Version) -> Vec<Instance> {
    let workflow = if run.origin == Origin::Alone { version.alone() } else { &version.workflow };
    let instances = workflow.tasks.iter().zip(0..).map(|(task, position)| Instance {
        run: run.id,
        task: task.name.clone(),
        position,
        owner: task.owner.clone(),
        upstream: task.needs.iter().map(|need| name_of(need, workflow)).collect(),
        pool: task.pool_names().next().map(str::to_owned),
        deadline: (task.sla.filter(|_| run.origin != Origin::Backfill))
            .map(|sla| deadline(sla.due, &run.period(), workflow.timetable.zone())),
        state: InstanceState::Waiting,
        attempts: 0,
        failures: 0,
        not_before: None,
        ended_at: None,
    });
    instances.collect()
}
