//! Runs the probes of each started run, as separate processes on this node.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::PermissionsExt as _;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use landfall_engine::{Engine, ReleaseFolders, Snapshot};
use landfall_live::Readings;
use landfall_model::time::{Millis, Moment};
use landfall_project::Project;
use landfall_runner::{Runner, RunnerEvent, RunnerEvents};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_spec::{Attempt, Probe};
use landfall_store::{Location, Origin, RunKey};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::clusters::Clusters;
use crate::error::PreflightError;

const MAX_CONCURRENT_PROBES: usize = 4;
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);
const MIN_INTERVAL: Duration = Duration::from_millis(250);
const MAX_INTERVAL: Duration = Duration::from_secs(30);
const IDLE_TO_WORK_RATIO: u32 = 50;
/// A failed probe is retried, since its data may arrive later.
const RETRY_AFTER: Millis = Millis::minutes(2);
/// Readings are kept this long after a run ends, to be attached to its last attempts.
const READING_RETENTION: Millis = Millis::minutes(10);

/// A run, a task, and the name of one of its probes.
type Key = (RunKey, String, String);

struct Prober {
    engine: Engine,
    readings: watch::Sender<Arc<Readings>>,
    /// When each run with readings was last in the plan.
    seen: HashMap<RunKey, Moment>,
    failed: HashMap<Key, Moment>,
    /// Grows with the cost of scanning the plan.
    interval: Duration,
    clusters: Clusters,
    /// The last project scanned, and whether it has probes or cluster tasks.
    probe_cache: (Weak<Project>, bool),
}

pub async fn run(engine: Engine, readings: watch::Sender<Arc<Readings>>) {
    let mut changes = engine.change_counters();
    let mut prober = Prober {
        engine,
        readings,
        seen: HashMap::new(),
        failed: HashMap::new(),
        interval: MIN_INTERVAL,
        clusters: Clusters::default(),
        probe_cache: (Weak::new(), false),
    };
    loop {
        changes.mark_unchanged();
        prober.interval = MIN_INTERVAL;
        if prober.has_probes().await
            && let Some(snapshot) = prober.engine.snapshot().await
            && let Err(error) = prober.read_all(&snapshot).await
        {
            tracing::warn!("cannot run probes: {error}");
            sleep(MAX_INTERVAL).await;
        }
        let _ = tokio::join!(sleep(prober.interval), timeout(MAX_INTERVAL, changes.changed()));
    }
}

impl Prober {
    async fn has_probes(&mut self) -> bool {
        let Ok(Some(current)) = self.engine.current_release().await else { return false };
        let project = Arc::downgrade(&current.project);
        if !project.ptr_eq(&self.probe_cache.0) {
            let mut tasks =
                current.project.details.values().flat_map(|workflow| workflow.tasks.values());
            self.probe_cache =
                (project, tasks.any(|task| !task.probes.is_empty() || task.uses.cluster.is_some()));
        }
        self.probe_cache.1
    }

    async fn read_all(&mut self, snapshot: &Snapshot) -> Result<(), PreflightError> {
        self.prune(snapshot);
        let began = Instant::now();
        self.read_clusters(snapshot).await;
        let due = self.due(snapshot);
        self.interval = (began.elapsed() * IDLE_TO_WORK_RATIO).clamp(MIN_INTERVAL, MAX_INTERVAL);
        if due.is_empty() {
            return Ok(());
        }
        let settings = self.engine.settings();
        let folder = Location::state_folder(&settings.project_folder).join("probes");
        tokio::fs::create_dir_all(&folder).await?;
        // Owners with `run_as` accounts need to traverse these folders to reach the release.
        let has_accounts =
            snapshot.project.settings.owners.values().any(|owner| owner.run_as.is_some());
        for folder in folder.ancestors().take(if has_accounts { 2 } else { 1 }) {
            tokio::fs::set_permissions(folder, std::fs::Permissions::from_mode(0o711)).await?;
        }
        let mut unpacked = ReleaseFolders::new(folder.join("releases"));
        unpacked.keep_only(HashSet::from([snapshot.release])).await;
        let release = unpacked.folder_of(self.engine.store(), snapshot.release).await?;
        let (runner, mut events) = Runner::open(settings.runner(&folder)).await?;
        let (mut due, mut running) = (due.into_iter().zip(0..), HashMap::new());
        loop {
            for ((key, instance, probe), id) in
                due.by_ref().take(MAX_CONCURRENT_PROBES - running.len())
            {
                let run = self.engine.store().run(key.0).await?;
                let attempt = Attempt {
                    id,
                    events: run.map(|run| run.event_values()).unwrap_or_default(),
                    folder: release.clone(),
                    ..self.attempt(snapshot, instance, &key)
                };
                runner.start(probe.probe_attempt(attempt));
                running.insert(id, (key, String::new()));
            }
            let Some((key, reading)) = next_reading(&mut events, &mut running).await? else {
                break;
            };
            self.record_reading(key, reading, snapshot.at);
        }
        runner.stop();
        while events.next().await.is_some() {}
        Ok(())
    }

    /// Updates each instance's cluster load until it starts, and then keeps the last value.
    async fn read_clusters(&mut self, snapshot: &Snapshot) {
        let (graph, base) = (&snapshot.graph, self.engine.settings().project_folder.clone());
        for (run, recorded) in graph.plan().runs().zip(snapshot.runs.iter()) {
            let Some(key) =
                recorded.filter(|stored| stored.origin != Origin::Test).map(|stored| stored.key)
            else {
                continue;
            };
            for instance in graph.plan().instances_of(run) {
                let task = &graph.task(instance).name;
                let details = snapshot.project.task(&graph.run(run).workflow.name, task);
                let Some(cluster) = details.and_then(|details| details.uses.cluster.as_ref())
                else {
                    continue;
                };
                let known = self
                    .readings
                    .borrow()
                    .get(&key)
                    .and_then(|tasks| tasks.get(task))
                    .cloned()
                    .unwrap_or_default();
                let is_due = match snapshot.dispatcher.progress(instance) {
                    Progress::Waiting { .. } => true,
                    Progress::Running { .. } => !known.contains_key("yarn_load"),
                    Progress::Ended { .. } => false,
                };
                if is_due
                    && let Some(features) = self.clusters.features(cluster, snapshot, &base).await
                    && features.iter().any(|(name, text)| known.get(name) != Some(text))
                {
                    self.seen.insert(key, snapshot.at);
                    self.readings.send_modify(|readings| {
                        Arc::make_mut(readings)
                            .entry(key)
                            .or_default()
                            .entry(task.clone())
                            .or_default()
                            .extend(features);
                    });
                }
            }
        }
    }

    fn due<'a>(&self, snapshot: &'a Snapshot) -> Vec<(Key, InstanceId, &'a Probe)> {
        let (graph, readings, mut due) = (&snapshot.graph, self.readings.borrow(), Vec::new());
        for (run, recorded) in graph.plan().runs().zip(snapshot.runs.iter()) {
            let Some(recorded) = recorded.filter(|stored| stored.origin != Origin::Test) else {
                continue;
            };
            for instance in graph.plan().instances_of(run) {
                let task = graph.task(instance);
                // A probe cannot read the item, so it is read once, for the whole list.
                let is_over = task.item_of().is_some()
                    || matches!(snapshot.dispatcher.progress(instance), Progress::Ended { .. });
                let details = snapshot.project.task(&graph.run(run).workflow.name, &task.name);
                let read = readings.get(&recorded.key).and_then(|tasks| tasks.get(&task.name));
                for (name, probe) in
                    details.filter(|_| !is_over).into_iter().flat_map(|details| &details.probes)
                {
                    let key = (recorded.key, task.name.clone(), name.clone());
                    // A machine-specific probe is valid here only if the task may run here.
                    let is_possible = !probe.is_machine_specific()
                        || self.engine.settings().slots.serves(&task.queue);
                    let is_backing_off =
                        self.failed.get(&key).is_some_and(|&at| snapshot.at - at < RETRY_AFTER);
                    if is_possible
                        && !is_backing_off
                        && read.is_none_or(|features| !features.contains_key(name))
                    {
                        due.push((key, instance, probe));
                    }
                }
            }
        }
        due
    }

    /// Builds an attempt like the task's own, without upstream outputs.
    fn attempt(&self, snapshot: &Snapshot, instance: InstanceId, (run, task, _): &Key) -> Attempt {
        let (settings, project) = (self.engine.settings(), &snapshot.project);
        let planned = snapshot.graph.run_of(instance);
        let details = &project.details[&planned.workflow.name].tasks[task];
        let owner = &details.acts_for;
        let mut masker = settings.masker.clone();
        project.mask_secrets(&mut masker, &settings.project_folder);
        Attempt {
            params: details.params.clone(),
            env: details.env.clone(),
            project_folder: Some(settings.project_folder.clone()),
            connections: Arc::new(project.connections.clone()),
            owner: owner.clone(),
            account: project.settings.run_as(owner.as_deref()).map(str::to_owned),
            workflow: planned.workflow.name.clone(),
            task: task.clone(),
            run: run.to_string(),
            tick: planned.tick.at.timestamp(),
            period_start: planned.tick.period_start.timestamp(),
            period_end: planned.tick.period_end.timestamp(),
            ds: planned.tick.ds,
            zone: planned.workflow.timetable.zone().clone(),
            log_cap: 64 << 10,
            timeout: Some(PROBE_TIMEOUT),
            masker,
            ..Attempt::new(0, details.action.clone(), "")
        }
    }

    fn record_reading(&mut self, key: Key, reading: Result<f64, String>, now: Moment) {
        let (run, task, name) = key.clone();
        self.seen.insert(run, now);
        match reading {
            Ok(number) => self.readings.send_modify(|readings| {
                let own = Arc::make_mut(readings).entry(run).or_default().entry(task).or_default();
                own.insert(name, number.to_string());
            }),
            Err(cause) => {
                if self.failed.insert(key, now).is_none() {
                    tracing::warn!(
                        "the probe `{name}` of `{task}` in run {run} has no reading: {cause}"
                    );
                }
            }
        }
    }

    fn prune(&mut self, snapshot: &Snapshot) {
        // Some readings may come from an earlier leader.
        for &run in self.readings.borrow().keys() {
            self.seen.entry(run).or_insert(snapshot.at);
        }
        for recorded in snapshot.runs.iter().flatten() {
            self.seen.entry(recorded.key).and_modify(|at| *at = snapshot.at);
        }
        let count = self.seen.len();
        self.seen.retain(|_, at| snapshot.at - *at < READING_RETENTION);
        if self.seen.len() < count {
            self.failed.retain(|(run, ..), _| self.seen.contains_key(run));
            self.readings.send_modify(|readings| {
                Arc::make_mut(readings).retain(|run, _| self.seen.contains_key(run))
            });
        }
    }
}

/// Waits for the next probe result. Returns `None` once `running` is empty.
async fn next_reading(
    events: &mut RunnerEvents,
    running: &mut HashMap<u64, (Key, String)>,
) -> Result<Option<(Key, Result<f64, String>)>, PreflightError> {
    while !running.is_empty() {
        match events.next().await.transpose()? {
            Some(RunnerEvent::Log { id, text }) => {
                running.get_mut(&id).into_iter().for_each(|entry| entry.1 += &text)
            }
            Some(RunnerEvent::Ended { id, result: ended, .. }) => {
                return Ok(running
                    .remove(&id)
                    .map(|(key, log)| (key, Probe::parse_result(&ended, &log))));
            }
            Some(_) => {}
            None => break,
        }
    }
    Ok(None)
}
