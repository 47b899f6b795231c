//! Queries that need several tables or the leader's live state.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_project::Sources;
use landfall_scheduler::dispatch::Progress;
use landfall_spec::Preview;
use landfall_store::{
    AttemptKey, Boost, Instance, OpenFailure, Release, ReleaseKey, Run, RunKey, StoreError,
};
use serde::Serialize;
use tokio::time::{Instant, timeout};

use crate::engine::POLL_INTERVAL;
use crate::error::Result;
use crate::latest_runs::latest_runs;
use crate::skip_reasons::skip_reasons;
use crate::{Engine, EngineError, Health, InstanceName, LoadedRelease, Refusal, Why, now};

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub health: Health,
    pub release: Option<Release>,
    pub workflows: usize,
    pub paused: Vec<String>,
    pub open_runs: u64,
    /// Counts over the open runs.
    pub instances: BTreeMap<InstanceState, u64>,
    pub pools: Vec<SlotUse>,
    /// `*` stands for the slots that other queues share.
    pub queues: Vec<SlotUse>,
    pub boosts: Vec<Boost>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct SlotUse {
    pub name: String,
    pub slots: u32,
    pub in_use: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WorkflowStatus {
    pub name: String,
    pub owner: Option<String>,
    pub description: Option<String>,
    /// The schedule, described in English.
    pub schedule: String,
    pub tasks: usize,
    pub paused_by: Option<String>,
    pub paused_until: Option<Moment>,
    pub waives_slas: bool,
    pub next_tick: Option<Moment>,
    pub latest_run: Option<Run>,
    /// The latest business date first.
    pub open_failures: Vec<OpenFailure>,
    /// If the workflow's file is invalid, the release whose version is used instead.
    pub kept_from: Option<ReleaseKey>,
    /// The scheduler that runs the workflow, if not Landfall.
    pub source: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogPage {
    /// UTF-8, though a page may begin or end within a character.
    pub bytes: Vec<u8>,
    /// The offset for the next read.
    pub next: u64,
    /// The attempt has ended, and nothing comes after this page.
    pub is_last: bool,
}

impl Engine {
    pub async fn status(&self) -> Result<Status> {
        let (store, current) = (self.store(), self.current_release().await?);
        let workflows = current.as_ref().map(|loaded| &loaded.project.definitions.workflows);
        let states = store.workflow_states().await?.into_iter();
        let mut paused: Vec<String> =
            states.filter(|state| state.paused_by.is_some()).map(|state| state.name).collect();
        paused.retain(|name| workflows.is_some_and(|all| all.contains_key(name)));
        paused.sort();
        let (pools, queues) = self.slot_use().await.unwrap_or_default();
        Ok(Status {
            health: self.health(),
            workflows: workflows.map_or(0, BTreeMap::len),
            release: current.map(|loaded| loaded.release.clone()),
            paused,
            open_runs: store.count_open_runs().await?,
            instances: store.count_open_instances().await?.into_iter().collect(),
            pools,
            queues,
            boosts: store.boosts(now()).await?,
        })
    }

    pub async fn workflow(&self, name: &str) -> Result<WorkflowStatus> {
        Ok(self.workflows_named(&[name]).await?.remove(0))
    }

    pub async fn workflows_named(&self, names: &[&str]) -> Result<Vec<WorkflowStatus>> {
        match (self.current_release().await?, names) {
            (Some(current), _) => self.describe(&current, names).await,
            (None, [name, ..]) => Err(Refusal::no_workflow(name).into()),
            (None, []) => Ok(Vec::new()),
        }
    }

    /// `None` until something is published.
    pub async fn current_release(&self) -> Result<Option<Arc<LoadedRelease>>> {
        self.shared.release_cache.current().await
    }

    pub async fn release(&self, release: ReleaseKey) -> Result<Arc<LoadedRelease>> {
        self.shared.release_cache.load(release).await
    }

    /// Parses staged files into the project that publishing them would give.
    pub async fn parse(
        &self,
        files: &[landfall_store::ReleaseFile],
    ) -> Result<landfall_project::Project> {
        let mut project = self.shared.release_cache.parse(files).await?;
        if let Some(current) = self.current_release().await? {
            project.keep_last_valid(&current.project);
        }
        let mut project = Arc::new(project);
        crate::observed::ObservedSources::read(self.store()).await?.add_to(&mut project);
        Ok(Arc::unwrap_or_clone(project))
    }

    /// Returns a release's files as submitted.
    pub async fn sources(&self, release: ReleaseKey) -> Result<Sources> {
        self.store()
            .release(release)
            .await?
            .ok_or_else(|| Refusal::not_found("release", release))?;
        self.shared.release_cache.sources(&self.store().release_files(release).await?).await
    }

    /// Returns a run's instances, or one of them, each with the reason it is waiting or blocked.
    pub async fn why(
        &self,
        run: RunKey,
        task: Option<&str>,
    ) -> Result<Vec<(Instance, Option<Why>)>> {
        let record = self.store().run(run).await?.ok_or_else(|| Refusal::not_found("run", run))?;
        let snapshot = self.view().await?;
        if snapshot.is_none() && record.is_open() {
            let cause =
                self.health().problem(now()).unwrap_or("nothing has been planned yet".to_owned());
            return Err(EngineError::Unavailable(cause));
        }
        let planned =
            snapshot.as_ref().and_then(|snapshot| Some((snapshot, snapshot.run_with(run)?)));
        let instances = self.store().instances_of(run).await?;
        let states: HashMap<&str, _> =
            instances.iter().map(|instance| (&*instance.task, instance.state)).collect();
        let has_skips = record.source.is_none()
            && states.values().any(|&state| state == InstanceState::Skipped);
        let release = if has_skips { self.release(record.release).await.ok() } else { None };
        let skips =
            match release.as_ref().and_then(|release| release.versions.get(&record.workflow)) {
                Some(version) => skip_reasons(self.store(), &record, version, &instances).await?,
                None => HashMap::new(),
            };
        let explain = |instance: &Instance| {
            let live = planned.and_then(|(snapshot, id)| {
                snapshot.why(snapshot.graph.plan().instances_of(id).nth(instance.position as _)?)
            });
            match (instance.state, live) {
                (InstanceState::Blocked, Some(Why::UpstreamFailed { failed }))
                    if !failed.is_empty() =>
                {
                    Some(Why::UpstreamFailed { failed })
                }
                (InstanceState::Blocked, _) => Some(why_blocked(&record, instance, &states)),
                (InstanceState::Waiting, live) => live.or(Some(Why::Starting)),
                _ => skips.get(&instance.task).cloned(),
            }
        };
        let wanted =
            instances.iter().filter(|instance| task.is_none_or(|task| task == instance.task));
        let explained: Vec<_> =
            wanted.map(|instance| (instance.clone(), explain(instance))).collect();
        match task {
            Some(task) if explained.is_empty() => Err(Refusal::no_task(&record.workflow, task))?,
            _ => Ok(explained),
        }
    }

    /// Returns up to `limit` bytes of a log from `offset`, waiting up to `max_wait` for new data.
    /// To follow a log, call again from `next` until `is_last`.
    pub async fn log(
        &self,
        attempt: AttemptKey,
        offset: u64,
        limit: usize,
        max_wait: Duration,
    ) -> Result<LogPage> {
        let (mut commits, deadline) = (self.shared.commits.subscribe(), Instant::now() + max_wait);
        loop {
            // Read the status first, because the final log chunk is committed with it.
            let record = self.store().attempt(attempt).await?;
            let record = record.ok_or_else(|| Refusal::not_found("attempt", attempt))?;
            let part = self.store().log(attempt, offset, limit).await?;
            let is_last = record.ended_at.is_some() && part.bytes.len() < limit;
            if is_last || !part.bytes.is_empty() || Instant::now() >= deadline {
                return Ok(LogPage { bytes: part.bytes, next: part.next, is_last });
            }
            let _ = timeout(POLL_INTERVAL, commits.changed()).await;
        }
    }

    /// Returns the first rows of an attempt's query result.
    pub async fn preview(&self, attempt: AttemptKey) -> Result<Option<Preview>> {
        let preview = self.store().preview(attempt).await?.map(serde_json::from_value).transpose();
        Ok(preview.map_err(|error| StoreError::Unreadable(error.to_string()))?)
    }

    async fn describe(
        &self,
        current: &LoadedRelease,
        names: &[&str],
    ) -> Result<Vec<WorkflowStatus>> {
        let states = self.store().workflow_states().await?;
        let states: HashMap<&str, _> = states.iter().map(|state| (&*state.name, state)).collect();
        let owned = || names.iter().map(|&name| name.to_owned()).collect();
        let latest = latest_runs(self.store(), Some(&*current.project), names).await?.into_iter();
        let mut latest: HashMap<_, _> = latest.map(|run| (run.workflow.clone(), run)).collect();
        let mut failures = HashMap::<String, Vec<OpenFailure>>::new();
        for failure in self.store().open_failures(owned()).await? {
            failures.entry(failure.workflow.clone()).or_default().push(failure);
        }
        let mut described = Vec::new();
        for &name in names {
            let workflow = current.version(name)?.workflow.clone();
            let state = states.get(name);
            let is_repeat = |ds| {
                workflow.timetable.at_most_daily()
                    && state.is_some_and(|state| state.cursor_ds >= Some(ds))
            };
            let ticks = workflow.expected_ticks(now(), Moment(i64::MAX));
            described.push(WorkflowStatus {
                name: name.to_owned(),
                owner: workflow.owner.clone(),
                description: current
                    .project
                    .details
                    .get(name)
                    .and_then(|details| details.description.clone()),
                schedule: workflow.describe_starts(),
                tasks: workflow.tasks.len(),
                paused_by: state.and_then(|state| state.paused_by.clone()),
                paused_until: state.and_then(|state| state.paused_until),
                waives_slas: state.is_some_and(|state| state.waives_slas),
                next_tick: { ticks }.find(|tick| !is_repeat(tick.ds)).map(|tick| tick.at),
                latest_run: latest.remove(name),
                open_failures: failures.remove(name).unwrap_or_default(),
                source: workflow.observed.as_ref().map(|observed| observed.source.clone()),
                kept_from: current.release.kept.get(name).copied(),
            });
        }
        Ok(described)
    }

    async fn slot_use(&self) -> Option<(Vec<SlotUse>, Vec<SlotUse>)> {
        let snapshot = self.view().await.ok()??;
        let (plan, dispatcher) = (snapshot.graph.plan(), &snapshot.dispatcher);
        let (mut pools, mut queues) = (HashMap::new(), HashMap::new());
        for instance in plan.instances() {
            if let Progress::Running { .. } = dispatcher.progress(instance) {
                for &(pool, _) in plan.pools_of(instance) {
                    // For a per-run pool, show the run that uses the most slots.
                    let in_use = pools.entry(&plan.pool(pool).name).or_default();
                    *in_use = dispatcher.pool_in_use(pool).max(*in_use);
                }
                if let Some(queue) = plan.queue_of(instance) {
                    queues.insert(&plan.queue(queue).name, dispatcher.queue_in_use(queue));
                }
            }
        }
        let list = |limits: &BTreeMap<String, u32>, used: HashMap<&String, u32>| {
            let slot_use = |(name, &slots): (&String, _)| {
                let in_use = used.get(name).copied().unwrap_or(0);
                SlotUse { name: name.clone(), slots, in_use }
            };
            limits.iter().map(slot_use).collect()
        };
        Some((list(&snapshot.project.definitions.pools, pools), list(&snapshot.slots, queues)))
    }
}

/// Explains a blocked instance outside the plan: by its run's failures, or by upstream names.
fn why_blocked(run: &Run, instance: &Instance, states: &HashMap<&str, InstanceState>) -> Why {
    let name = |workflow: &str, task: &str, run: Option<&Run>| InstanceName {
        workflow: workflow.to_owned(),
        task: task.to_owned(),
        run: run.map(|run| run.id),
        scheduled_at: run.map(|run| run.tick),
        paused: false,
    };
    let upstream = instance.upstream.iter();
    let own = upstream
        .clone()
        .filter(|task| states.get(&***task).is_some_and(|state| state.is_failure()));
    let mut failed: Vec<_> = own.map(|task| name(&run.workflow, task, Some(run))).collect();
    if failed.is_empty() {
        let others = upstream.filter_map(|need| need.split_once('/'));
        failed.extend(others.map(|(workflow, task)| name(workflow, task, None)));
    }
    Why::UpstreamFailed { failed }
}
