//! One poll of one Airflow: reads and pushes recent changes, then some history.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use landfall_engine::observed::{Push, PushedInstance, PushedRun, PushedWorkflow, RunKind};
use landfall_engine::{Actor, Engine};
use landfall_model::state::{InstanceState, RunState};
use landfall_model::time::{Millis, Moment};
use landfall_project::{Airflow, Project};
use landfall_store::RunFilter;

use super::catalog::{DagCatalog, PollContext, is_observed};
use super::client::{AirflowError, Client, Version, fetch_all};
use super::run::Run;
use super::wire;

/// Polls overlap by this much, to allow for late commits and clock skew.
const OVERLAP: SignedDuration = SignedDuration::from_secs(60);
/// A full scan also reads the DAG list and recently failed runs.
const POLLS_PER_FULL_SCAN: u32 = 6;
/// How long a failed run is re-read. Marking its last task successful does not update the run.
const FAILED_RUN_WATCH_WINDOW: Millis = Millis::days(2);
const RUNS_PER_PUSH: usize = 50;
const INSTANCES_PER_PUSH: usize = 20_000;
const MIN_HISTORY_READ_TIME: Duration = Duration::from_secs(5);
const MAX_REPORTED_PROBLEMS: usize = 3;

type Result<T> = std::result::Result<T, PollError>;
/// `(dag_id, run_id)`.
type RunName = (String, String);

#[derive(Debug, thiserror::Error)]
pub enum PollError {
    #[error(transparent)]
    Airflow(#[from] AirflowError),
    #[error("cannot store the data read from Airflow: {0}")]
    Engine(#[from] landfall_engine::EngineError),
    #[error("cannot store the data read from Airflow: {0}")]
    Store(#[from] landfall_store::StoreError),
}

pub struct Reader {
    engine: Engine,
    source: String,
    airflow: Airflow,
    /// `None` after an error, since Airflow may come back as another version.
    client: Option<Client>,
    catalog: DagCatalog,
    /// The workflows that the engine has. `None` until loaded.
    pushed: Option<BTreeMap<String, PushedWorkflow>>,
    pools: BTreeMap<String, u32>,
    /// Runs that may still change or be listed as changed, each with its last push.
    watched: BTreeMap<RunName, (Run, PushedRun)>,
    /// Runs to be read whether or not they are listed as changed.
    pending: BTreeSet<RunName>,
    /// The DAGs whose past runs have been listed. `backlog` has those runs that are still unread.
    history_listed: BTreeSet<String>,
    backlog: VecDeque<wire::Run>,
    /// DAGs with an instance of an unknown task.
    stale_dags: BTreeSet<String>,
    read_until: Option<Timestamp>,
    polls_until_full_scan: u32,
    /// By DAG and run. The run id is empty for a problem with the DAG.
    problems: BTreeMap<RunName, String>,
}

/// The values that are constant during one poll.
#[derive(Clone, Copy)]
struct Poll<'a> {
    client: &'a Client,
    project: &'a Project,
    /// By Airflow's clock.
    now: Timestamp,
}

impl Reader {
    pub fn new(engine: Engine, source: String, airflow: Airflow) -> Self {
        Self {
            engine,
            source,
            airflow,
            client: None,
            catalog: DagCatalog::default(),
            pushed: None,
            pools: BTreeMap::new(),
            watched: BTreeMap::new(),
            pending: BTreeSet::new(),
            history_listed: BTreeSet::new(),
            backlog: VecDeque::new(),
            stale_dags: BTreeSet::new(),
            read_until: None,
            polls_until_full_scan: 0,
            problems: BTreeMap::new(),
        }
    }

    /// Polls once, and returns the time (on Airflow's clock) up to which all changes are pushed.
    pub async fn poll(&mut self) -> Result<Option<Moment>> {
        let Some(current) = self.engine.current_release().await? else { return Ok(None) };
        if self.pushed.is_none() {
            self.resume().await?;
        }
        let folder = self.engine.settings().project_folder.clone();
        let client = match self.client.take() {
            Some(client) => client,
            None => Client::connect(&self.airflow, folder).await?,
        };
        let poll = Poll { client: &client, project: &current.project, now: client.now().await? };
        self.read_changes(poll).await?;
        self.read_until = Some(poll.now - OVERLAP);
        self.read_history(poll).await?;
        self.client = Some(client);
        Ok(self.read_until.map(Moment::from))
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Describes the resources that could not be read although Airflow is reachable.
    pub fn problem(&self) -> Option<String> {
        let all: Vec<&str> = self
            .catalog
            .problems
            .iter()
            .chain(self.problems.values())
            .map(|problem| &**problem)
            .collect();
        let (reported, rest) = all.split_at(all.len().min(MAX_REPORTED_PROBLEMS));
        let more =
            if rest.is_empty() { String::new() } else { format!("; and {} more", rest.len()) };
        (!reported.is_empty()).then(|| reported.join("; ") + &more)
    }

    /// Restores the previous leader's polling state from the store.
    async fn resume(&mut self) -> Result<()> {
        let store = self.engine.store();
        let record =
            store.source_records().await?.into_iter().find(|record| record.name == self.source);
        self.read_until = record.and_then(|record| record.read_until).map(Moment::timestamp);
        let first_tick = Some(landfall_engine::now() - FAILED_RUN_WATCH_WINDOW);
        let failed =
            RunFilter { state: Some(RunState::Failed), first_tick, ..RunFilter::default() };
        let (open, failed) = (store.open_runs().await?, store.runs(&failed, None, u32::MAX).await?);
        let own =
            open.into_iter().chain(failed).filter(|run| run.source.as_ref() == Some(&self.source));
        self.pending = own.filter_map(|run| Some((run.workflow, run.external_id?))).collect();
        let workflows = self.engine.pushed_workflows(&self.source).await?;
        self.pushed =
            Some(workflows.into_iter().map(|workflow| (workflow.name.clone(), workflow)).collect());
        Ok(())
    }

    /// Reads and pushes what has changed since the last poll.
    async fn read_changes(&mut self, poll: Poll<'_>) -> Result<()> {
        let filter = match self.read_until {
            Some(since) => vec![("updated_at_gte", since.to_string())],
            None => ["queued", "running"].map(|state| ("state", state.to_owned())).into(),
        };
        let query = [filter, vec![("order_by", "id".to_owned())]].concat();
        let path = ["dags", "~", "dagRuns"];
        let mut changed: Vec<wire::Run> =
            poll.client.list((&path, "dag_runs"), &query, usize::MAX).await?;
        changed.retain(|run| is_observed(&self.airflow, &run.dag_id));
        let mut heads: BTreeMap<_, _> = changed.into_iter().map(|run| (name(&run), run)).collect();

        // A new run may be of a DAG that is new, has changed, or is no longer paused.
        let new = heads.keys().filter(|name| !self.watched.contains_key(name)).map(|name| &name.0);
        let is_unexpected = |dag: &&String| {
            self.catalog.dags.get(*dag).is_none_or(|known| known.listed.is_paused == Some(true))
        };
        let urgent: BTreeSet<_> =
            new.filter(is_unexpected).chain(&self.stale_dags).cloned().collect();
        let is_full_scan = self.polls_until_full_scan == 0;
        if is_full_scan || !urgent.is_empty() {
            let context = context(&self.source, &self.pushed, poll);
            self.catalog.read(poll.client, &self.airflow, &urgent, context).await?;
            self.stale_dags.clear();
            self.problems.clear();
            let all = self.catalog.dags.keys().cloned().collect();
            self.push(poll, &all, Vec::new()).await?;
        }
        self.polls_until_full_scan =
            self.polls_until_full_scan.checked_sub(1).unwrap_or(POLLS_PER_FULL_SCAN - 1);

        // The tasks of a paused DAG end without a change to its run.
        let is_due = |run: &Run| {
            run.head.state == "running"
                || (is_full_scan && (!run.head.has_ended() || run.has_failure()))
        };
        let due = self.watched.iter().filter(|(_, entry)| is_due(&entry.0)).map(|entry| entry.0);
        let mut names: BTreeSet<RunName> = due.chain(&self.pending).cloned().collect();
        let listed: BTreeSet<RunName> = heads.keys().cloned().collect();
        let has_changed = |name: &&RunName| {
            self.watched
                .get(name)
                .is_none_or(|(run, _)| run.head != heads[name] || run.has_failure())
        };
        names.extend(listed.iter().filter(has_changed).cloned());
        names.retain(|name| self.is_wanted(&name.0, poll));
        let wanted: Vec<_> = names.into_iter().map(|name| (heads.remove(&name), name)).collect();
        for batch in wanted.chunks(RUNS_PER_PUSH) {
            self.read_runs(poll, batch).await?;
        }
        let dags = &self.catalog.dags;
        self.watched.retain(|name, (run, _)| {
            dags.contains_key(&name.0) && (listed.contains(name) || may_change(run, poll.now))
        });
        Ok(())
    }

    /// Reads past runs, newest first, for about one poll interval.
    async fn read_history(&mut self, poll: Poll<'_>) -> Result<()> {
        let dags = self.catalog.dags.keys().filter(|dag| !self.history_listed.contains(*dag));
        let dags: Vec<String> = dags.filter(|dag| self.is_wanted(dag, poll)).cloned().collect();
        let max_items = self.airflow.history as usize;
        let requests = dags.iter().map(|dag| latest_runs(poll.client, dag, max_items)).collect();
        let oldest = Moment::from(poll.now) - poll.project.settings.retention.history;
        let (mut found, replies) = (Vec::new(), fetch_all(requests).await?);
        for (dag, reply) in dags.into_iter().zip(replies) {
            let heads = match reply {
                Ok(heads) => heads,
                Err(error) => {
                    self.problems.insert((dag, String::new()), error.to_string());
                    continue;
                }
            };
            let is_declared = context(&self.source, &self.pushed, poll).declares(&dag).is_some();
            for (age, head) in heads.into_iter().enumerate() {
                let store = self.engine.store();
                let known = store.observed_run(&self.source, &dag, &head.dag_run_id).await?;
                if known.is_none() && head.due().is_some_and(|due| oldest < due.into()) {
                    found.push(((age, !is_declared), head));
                }
            }
            self.history_listed.insert(dag);
        }
        found.sort_by_key(|entry| entry.0);
        self.backlog.extend(found.into_iter().map(|entry| entry.1));

        let end = Instant::now() + self.airflow.poll.duration().max(MIN_HISTORY_READ_TIME);
        while !self.backlog.is_empty() && Instant::now() < end {
            let count = self.backlog.len().min(RUNS_PER_PUSH);
            // Refetch unfinished runs, since their listed state may be stale.
            let heads = self.backlog.iter().take(count);
            let heads = heads.map(|run| (run.has_ended().then(|| run.clone()), name(run)));
            let heads: Vec<_> =
                heads.filter(|entry| !self.watched.contains_key(&entry.1)).collect();
            self.read_runs(poll, &heads).await?;
            self.backlog.drain(..count);
        }
        Ok(())
    }

    /// Returns whether to read a DAG. One that has been migrated to Landfall is not read.
    fn is_wanted(&self, dag: &str, poll: Poll<'_>) -> bool {
        let workflow = poll.project.definitions.workflows.get(dag);
        self.pushed.as_ref().is_some_and(|pushed| pushed.contains_key(dag))
            && self.catalog.dags.contains_key(dag)
            && workflow.is_none_or(|workflow| {
                workflow.observed.as_ref().is_some_and(|observed| observed.source == self.source)
            })
    }

    async fn read_runs(
        &mut self,
        poll: Poll<'_>,
        runs: &[(Option<wire::Run>, RunName)],
    ) -> Result<()> {
        let requests = runs.iter().map(|(head, name)| {
            read_run(poll, name, head.clone(), self.watched.get(name).map(|entry| &entry.0))
        });
        let replies = fetch_all(requests.collect()).await?;
        let (mut read, mut pushes) = (Vec::new(), Vec::new());
        for ((_, name), reply) in runs.iter().zip(replies) {
            self.pending.remove(name);
            self.problems.remove(name);
            match reply {
                Ok(run) => read.push(run),
                Err(AirflowError::NotFound(_)) => {
                    self.watched.remove(name);
                    pushes.extend(self.deleted(name, poll.now).await?);
                }
                Err(error) => {
                    self.pending.insert(name.clone());
                    self.problems.insert(name.clone(), error.to_string());
                }
            }
        }
        let mut touched = BTreeSet::new();
        for run in read {
            let Some(dag) = self.catalog.dags.get_mut(&run.head.dag_id) else { continue };
            dag.learn(run.head.due().unwrap_or(poll.now), run.instances());
            let (dag, name) = (&self.catalog.dags[&run.head.dag_id], name(&run.head));
            let timetable = self.catalog.timetable(dag, context(&self.source, &self.pushed, poll));
            let Some(pushed) = run.pushed(dag, timetable.as_ref(), poll.now) else { continue };
            let earlier = self.watched.get(&name).map(|entry| &entry.1);
            if earlier.is_none() && !run.head.has_ended() && dag.has_unknown_task(run.instances()) {
                self.stale_dags.insert(name.0.clone());
            }
            touched.insert(name.0.clone());
            match pushed.check() {
                Ok(()) => pushes.extend((earlier != Some(&pushed)).then(|| pushed.clone())),
                Err(problem) => drop(self.problems.insert(name.clone(), problem)),
            }
            self.watched.insert(name, (run, pushed));
        }
        self.push(poll, &touched, pushes).await
    }

    /// Cancels the unfinished instances of a run that was deleted from Airflow.
    async fn deleted(&self, (dag, id): &RunName, now: Timestamp) -> Result<Option<PushedRun>> {
        let run = self.engine.store().observed_run(&self.source, dag, id).await?;
        let Some(run) = run.filter(|run| run.is_open()) else { return Ok(None) };
        let instances = self.engine.store().instances_of(run.id).await?.into_iter();
        let instances = instances.map(|instance| PushedInstance {
            state: (!instance.state.has_ended()).then_some(InstanceState::Cancelled),
            task: instance.task,
            ended_at: None,
            attempts: Vec::new(),
        });
        Ok(Some(PushedRun {
            workflow: run.workflow,
            id: id.clone(),
            scheduled_at: run.tick.timestamp(),
            kind: RunKind::Hand,
            ds: None,
            ended_at: Some(now),
            instances: instances.collect(),
        }))
    }

    /// Pushes structural changes of `dags`, and then `runs`.
    async fn push(
        &mut self,
        poll: Poll<'_>,
        dags: &BTreeSet<String>,
        runs: Vec<PushedRun>,
    ) -> Result<()> {
        let (context, mut push) = (context(&self.source, &self.pushed, poll), Push::default());
        for dag in dags.iter().filter_map(|name| self.catalog.dags.get(name)) {
            let workflow = self.catalog.workflow(dag, context);
            if !workflow.tasks.is_empty() && context.pushed.get(&workflow.name) != Some(&workflow) {
                match workflow.check() {
                    Ok(()) => push.workflows.push(workflow),
                    Err(problem) => {
                        drop(self.problems.insert((workflow.name, String::new()), problem))
                    }
                }
            }
        }
        for name in context.pushed.keys().filter(|name| !self.catalog.listed.contains(*name)) {
            // A DAG with a broken file leaves the list, but its SLAs still apply.
            if context.declares(name).is_some() && is_observed(&self.airflow, name) {
                let problem = format!("Airflow no longer lists `{name}`; is its file broken?");
                self.problems.insert((name.clone(), String::new()), problem);
            } else {
                push.removed.push(name.clone());
            }
        }
        let pools = self.catalog.pools(&self.airflow);
        push.pools = (pools != self.pools).then(|| pools.clone());
        let pushed = self.pushed.get_or_insert_default();
        pushed.retain(|name, _| !push.removed.contains(name));
        pushed.extend(
            push.workflows.iter().map(|workflow| (workflow.name.clone(), workflow.clone())),
        );
        self.pools = pools;

        let (mut pushes, mut size) = (vec![push], 0);
        for run in runs.into_iter().filter(|run| pushed.contains_key(&run.workflow)) {
            size += run.instances.len();
            if size > INSTANCES_PER_PUSH {
                size = run.instances.len();
                pushes.push(Push::default());
            }
            pushes.last_mut().expect("there is one").runs.push(run);
        }
        for push in pushes.into_iter().filter(|push| !push.is_empty()) {
            self.engine.push(Actor::unrestricted(&self.source), &self.source, push).await?;
        }
        Ok(())
    }
}

fn context<'a>(
    source: &'a str,
    pushed: &'a Option<BTreeMap<String, PushedWorkflow>>,
    Poll { project, now, .. }: Poll<'a>,
) -> PollContext<'a> {
    PollContext { project, source, pushed: pushed.as_ref().expect("loaded by resume"), now }
}

fn name(run: &wire::Run) -> RunName {
    (run.dag_id.clone(), run.dag_run_id.clone())
}

fn may_change(run: &Run, now: Timestamp) -> bool {
    let is_recent =
        |end: Timestamp| Moment::from(now) - Moment::from(end) < FAILED_RUN_WATCH_WINDOW;
    !run.head.has_ended() || (run.has_failure() && run.head.end_date.is_some_and(is_recent))
}

async fn latest_runs(
    client: &Client,
    dag: &str,
    max_items: usize,
) -> std::result::Result<Vec<wire::Run>, AirflowError> {
    let order = if client.version == Version::Two { "-execution_date" } else { "-run_after" };
    let query = [("order_by", order.to_owned())];
    client.list((&["dags", dag, "dagRuns"], "dag_runs"), &query, max_items).await
}

async fn read_run(
    Poll { client, now, .. }: Poll<'_>,
    (dag, id): &RunName,
    head: Option<wire::Run>,
    known: Option<&Run>,
) -> std::result::Result<Run, AirflowError> {
    let path = ["dags", dag, "dagRuns", id];
    let head = match head {
        Some(head) => head,
        None => client.get(&path, &[]).await?,
    };
    let run = Run::read(client, head, known, now - OVERLAP).await?;
    // The run may have failed since its head was read. A wrong skip would unblock downstream tasks.
    if !run.head.has_ended() && run.skip_count() > known.map_or(0, Run::skip_count) {
        let head: wire::Run = client.get(&path, &[]).await?;
        if head.has_ended() {
            return Run::read(client, head, Some(&run), now - OVERLAP).await;
        }
    }
    Ok(run)
}
