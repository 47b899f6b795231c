//! One poll of one Airflow: what has changed, then some of its past, pushed as it is read.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use landfall_engine::observed::{
    InstanceOutcome, Push, PushedInstance, PushedRun, PushedWorkflow, RunKind,
};
use landfall_engine::{Actor, Engine};
use landfall_project::{Airflow, Project};
use landfall_scheduler::time::{Millis, Moment};
use landfall_store::{RunFilter, RunState};

use super::client::{Client, Fault, Version, gather};
use super::run::Run;
use super::structure::{Setting, Structure, is_observed};
use super::{PollError, wire};

/// A change may be committed this long after the time that it bears, or by a slower clock.
const OVERLAP: SignedDuration = SignedDuration::from_secs(60);
/// Every so many polls read the list of DAGs, and the runs that have failed lately.
const POLLS_PER_SURVEY: u32 = 6;
/// Marking a run's last task as a success does not change the run, so it is looked at for this long.
const MENDABLE: Millis = Millis::days(2);
const RUNS_PER_PUSH: usize = 50;
const INSTANCES_PER_PUSH: usize = 20_000;
const SHORTEST_LOOK_BACK: Duration = Duration::from_secs(5);
const MOST_PROBLEMS_TOLD: usize = 3;

type Result<T> = std::result::Result<T, PollError>;
/// A DAG, and a run's id.
type Name = (String, String);

pub struct Reader {
    engine: Engine,
    source: String,
    airflow: Airflow,
    /// `None` after a fault, since what comes back may be another version.
    client: Option<Client>,
    structure: Structure,
    /// What the engine has. `None` until it has been asked.
    pushed: Option<BTreeMap<String, PushedWorkflow>>,
    pools: BTreeMap<String, u32>,
    /// The runs that may still change or be listed as changed, with what was pushed of them.
    watched: BTreeMap<Name, (Run, PushedRun)>,
    /// Runs to be read whether or not they are listed as changed.
    owed: BTreeSet<Name>,
    /// The DAGs whose past runs have been listed, and those of the runs that have yet to be read.
    recalled: BTreeSet<String>,
    backlog: VecDeque<wire::Run>,
    /// DAGs with an instance of a task that they are not known to have.
    outgrown: BTreeSet<String>,
    read_until: Option<Timestamp>,
    until_survey: u32,
    /// By what each concerns.
    problems: BTreeMap<Name, String>,
}

/// What holds throughout one poll.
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
            structure: Structure::default(),
            pushed: None,
            pools: BTreeMap::new(),
            watched: BTreeMap::new(),
            owed: BTreeSet::new(),
            recalled: BTreeSet::new(),
            backlog: VecDeque::new(),
            outgrown: BTreeSet::new(),
            read_until: None,
            until_survey: 0,
            problems: BTreeMap::new(),
        }
    }

    /// Gives the time, by Airflow's clock, before which every change has been pushed.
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
        self.follow(poll).await?;
        self.read_until = Some(poll.now - OVERLAP);
        self.look_back(poll).await?;
        self.client = Some(client);
        Ok(self.read_until.map(Moment::from))
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// What could not be read, though Airflow answers.
    pub fn problem(&self) -> Option<String> {
        let all: Vec<&str> =
            self.structure.problems.iter().chain(self.problems.values()).map(|it| &**it).collect();
        let (told, rest) = all.split_at(all.len().min(MOST_PROBLEMS_TOLD));
        let more =
            if rest.is_empty() { String::new() } else { format!("; and {} more", rest.len()) };
        (!told.is_empty()).then(|| told.join("; ") + &more)
    }

    /// Takes up where the last leader left off.
    async fn resume(&mut self) -> Result<()> {
        let store = self.engine.store();
        let record = store.source_records().await?.into_iter().find(|it| it.name == self.source);
        self.read_until = record.and_then(|it| it.read_until).map(Moment::timestamp);
        let first_tick = Some(landfall_engine::now() - MENDABLE);
        let failed =
            RunFilter { state: Some(RunState::Failed), first_tick, ..RunFilter::default() };
        let (open, failed) = (store.open_runs().await?, store.runs(&failed, None, u32::MAX).await?);
        let own =
            open.into_iter().chain(failed).filter(|it| it.source.as_ref() == Some(&self.source));
        self.owed = own.filter_map(|run| Some((run.workflow, run.external_id?))).collect();
        let workflows = self.engine.pushed_workflows(&self.source).await?;
        self.pushed = Some(workflows.into_iter().map(|it| (it.name.clone(), it)).collect());
        Ok(())
    }

    /// Reads and pushes what has changed since the last poll.
    async fn follow(&mut self, poll: Poll<'_>) -> Result<()> {
        let filter = match self.read_until {
            Some(since) => vec![("updated_at_gte", since.to_string())],
            None => ["queued", "running"].map(|it| ("state", it.to_owned())).into(),
        };
        let query = [filter, vec![("order_by", "id".to_owned())]].concat();
        let path = ["dags", "~", "dagRuns"];
        let mut changed: Vec<wire::Run> =
            poll.client.list((&path, "dag_runs"), &query, usize::MAX).await?;
        changed.retain(|it| is_observed(&self.airflow, &it.dag_id));
        let mut heads: BTreeMap<_, _> = changed.into_iter().map(|it| (name(&it), it)).collect();

        // A new run may be of a DAG that is new, has changed, or is no longer paused.
        let new = heads.keys().filter(|it| !self.watched.contains_key(it)).map(|it| &it.0);
        let is_surprise = |dag: &&String| {
            self.structure.dags.get(*dag).is_none_or(|it| it.listed.is_paused == Some(true))
        };
        let urgent: BTreeSet<_> = new.filter(is_surprise).chain(&self.outgrown).cloned().collect();
        let is_survey = self.until_survey == 0;
        if is_survey || !urgent.is_empty() {
            let setting = setting(&self.source, &self.pushed, poll);
            self.structure.read(poll.client, &self.airflow, &urgent, setting).await?;
            self.outgrown.clear();
            self.problems.clear();
            let all = self.structure.dags.keys().cloned().collect();
            self.push(poll, &all, Vec::new()).await?;
        }
        self.until_survey = self.until_survey.checked_sub(1).unwrap_or(POLLS_PER_SURVEY - 1);

        // The tasks of a paused DAG end without a change to its run.
        let is_due = |run: &Run| {
            run.head.state == "running"
                || (is_survey && (!run.head.has_ended() || run.has_failure()))
        };
        let due = self.watched.iter().filter(|(_, it)| is_due(&it.0)).map(|it| it.0);
        let mut names: BTreeSet<Name> = due.chain(&self.owed).cloned().collect();
        let listed: BTreeSet<Name> = heads.keys().cloned().collect();
        let is_news = |name: &&Name| {
            self.watched
                .get(name)
                .is_none_or(|(run, _)| run.head != heads[name] || run.has_failure())
        };
        names.extend(listed.iter().filter(is_news).cloned());
        names.retain(|it| self.is_wanted(&it.0, poll));
        let wanted: Vec<_> = names.into_iter().map(|it| (heads.remove(&it), it)).collect();
        for some in wanted.chunks(RUNS_PER_PUSH) {
            self.read_runs(poll, some).await?;
        }
        let dags = &self.structure.dags;
        self.watched.retain(|name, (run, _)| {
            dags.contains_key(&name.0) && (listed.contains(name) || may_change(run, poll.now))
        });
        Ok(())
    }

    /// Reads past runs for about as long as a poll lasts: each DAG's latest first.
    async fn look_back(&mut self, poll: Poll<'_>) -> Result<()> {
        let dags = self.structure.dags.keys().filter(|it| !self.recalled.contains(*it));
        let dags: Vec<String> = dags.filter(|it| self.is_wanted(it, poll)).cloned().collect();
        let most = self.airflow.history as usize;
        let requests = dags.iter().map(|dag| latest_runs(poll.client, dag, most)).collect();
        let oldest = Moment::from(poll.now) - poll.project.settings.retention.history;
        let (mut found, replies) = (Vec::new(), gather(requests).await?);
        for (dag, reply) in dags.into_iter().zip(replies) {
            let heads = match reply {
                Ok(heads) => heads,
                Err(fault) => {
                    self.problems.insert((dag, String::new()), fault.to_string());
                    continue;
                }
            };
            let is_declared = setting(&self.source, &self.pushed, poll).declares(&dag).is_some();
            for (age, head) in heads.into_iter().enumerate() {
                let store = self.engine.store();
                let known = store.observed_run(&self.source, &dag, &head.dag_run_id).await?;
                if known.is_none() && head.due().is_some_and(|it| oldest < it.into()) {
                    found.push(((age, !is_declared), head));
                }
            }
            self.recalled.insert(dag);
        }
        found.sort_by_key(|it| it.0);
        self.backlog.extend(found.into_iter().map(|it| it.1));

        let end = Instant::now() + self.airflow.poll.duration().max(SHORTEST_LOOK_BACK);
        while !self.backlog.is_empty() && Instant::now() < end {
            let count = self.backlog.len().min(RUNS_PER_PUSH);
            // What the list said of a run may be old by now, unless it had ended.
            let heads = self.backlog.iter().take(count);
            let heads = heads.map(|it| (it.has_ended().then(|| it.clone()), name(it)));
            let heads: Vec<_> = heads.filter(|it| !self.watched.contains_key(&it.1)).collect();
            self.read_runs(poll, &heads).await?;
            self.backlog.drain(..count);
        }
        Ok(())
    }

    /// A DAG that has been moved to Landfall is of no more interest.
    fn is_wanted(&self, dag: &str, poll: Poll<'_>) -> bool {
        let workflow = poll.project.definitions.workflows.get(dag);
        self.pushed.as_ref().is_some_and(|it| it.contains_key(dag))
            && self.structure.dags.contains_key(dag)
            && workflow
                .is_none_or(|it| it.observed.as_ref().is_some_and(|it| it.source == self.source))
    }

    async fn read_runs(
        &mut self,
        poll: Poll<'_>,
        runs: &[(Option<wire::Run>, Name)],
    ) -> Result<()> {
        let requests = runs.iter().map(|(head, name)| {
            read_run(poll, name, head.clone(), self.watched.get(name).map(|it| &it.0))
        });
        let replies = gather(requests.collect()).await?;
        let (mut read, mut pushes) = (Vec::new(), Vec::new());
        for ((_, name), reply) in runs.iter().zip(replies) {
            self.owed.remove(name);
            self.problems.remove(name);
            match reply {
                Ok(run) => read.push(run),
                Err(Fault::NotFound(_)) => {
                    self.watched.remove(name);
                    pushes.extend(self.deleted(name, poll.now).await?);
                }
                Err(fault) => {
                    self.owed.insert(name.clone());
                    self.problems.insert(name.clone(), fault.to_string());
                }
            }
        }
        let mut touched = BTreeSet::new();
        for run in read {
            let Some(dag) = self.structure.dags.get_mut(&run.head.dag_id) else { continue };
            dag.learn(run.head.due().unwrap_or(poll.now), run.instances());
            let (dag, name) = (&self.structure.dags[&run.head.dag_id], name(&run.head));
            let timetable =
                self.structure.timetable(dag, setting(&self.source, &self.pushed, poll));
            let Some(pushed) = run.pushed(dag, timetable.as_ref(), poll.now) else { continue };
            let earlier = self.watched.get(&name).map(|it| &it.1);
            if earlier.is_none() && !run.head.has_ended() && dag.lacks_a_task_of(run.instances()) {
                self.outgrown.insert(name.0.clone());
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

    /// Cancels what is unfinished of a run that Airflow no longer has.
    async fn deleted(&self, (dag, id): &Name, now: Timestamp) -> Result<Option<PushedRun>> {
        let run = self.engine.store().observed_run(&self.source, dag, id).await?;
        let Some(run) = run.filter(|it| it.is_open()) else { return Ok(None) };
        let instances = self.engine.store().instances_of(run.id).await?.into_iter();
        let instances = instances.map(|it| PushedInstance {
            state: (!it.state.has_ended()).then_some(InstanceOutcome::Cancelled),
            task: it.task,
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

    /// Pushes what has changed in the structure of some DAGs, and then runs.
    async fn push(
        &mut self,
        poll: Poll<'_>,
        dags: &BTreeSet<String>,
        runs: Vec<PushedRun>,
    ) -> Result<()> {
        let (setting, mut push) = (setting(&self.source, &self.pushed, poll), Push::default());
        for dag in dags.iter().filter_map(|it| self.structure.dags.get(it)) {
            let workflow = self.structure.workflow(dag, setting);
            if !workflow.tasks.is_empty() && setting.pushed.get(&workflow.name) != Some(&workflow) {
                match workflow.check() {
                    Ok(()) => push.workflows.push(workflow),
                    Err(it) => drop(self.problems.insert((workflow.name, String::new()), it)),
                }
            }
        }
        for name in setting.pushed.keys().filter(|it| !self.structure.listed.contains(*it)) {
            // A DAG whose file is broken leaves the list, and its SLAs are owed all the same.
            if setting.declares(name).is_some() && is_observed(&self.airflow, name) {
                let problem = format!("Airflow no longer lists `{name}`; is its file broken?");
                self.problems.insert((name.clone(), String::new()), problem);
            } else {
                push.removed.push(name.clone());
            }
        }
        let pools = self.structure.pools(&self.airflow);
        push.pools = (pools != self.pools).then(|| pools.clone());
        let pushed = self.pushed.get_or_insert_default();
        pushed.retain(|name, _| !push.removed.contains(name));
        pushed.extend(push.workflows.iter().map(|it| (it.name.clone(), it.clone())));
        self.pools = pools;

        let (mut pushes, mut size) = (vec![push], 0);
        for run in runs.into_iter().filter(|it| pushed.contains_key(&it.workflow)) {
            size += run.instances.len();
            if size > INSTANCES_PER_PUSH {
                size = run.instances.len();
                pushes.push(Push::default());
            }
            pushes.last_mut().expect("there is one").runs.push(run);
        }
        for push in pushes.into_iter().filter(|it| !it.is_empty()) {
            self.engine.push(Actor::unrestricted(&self.source), &self.source, push).await?;
        }
        Ok(())
    }
}

fn setting<'a>(
    source: &'a str,
    pushed: &'a Option<BTreeMap<String, PushedWorkflow>>,
    Poll { project, now, .. }: Poll<'a>,
) -> Setting<'a> {
    Setting { project, source, pushed: pushed.as_ref().expect("a poll begins by asking"), now }
}

fn name(run: &wire::Run) -> Name {
    (run.dag_id.clone(), run.dag_run_id.clone())
}

fn may_change(run: &Run, now: Timestamp) -> bool {
    let is_recent = |end: Timestamp| Moment::from(now) - Moment::from(end) < MENDABLE;
    !run.head.has_ended() || (run.has_failure() && run.head.end_date.is_some_and(is_recent))
}

async fn latest_runs(
    client: &Client,
    dag: &str,
    most: usize,
) -> std::result::Result<Vec<wire::Run>, Fault> {
    let order = if client.version == Version::Two { "-execution_date" } else { "-run_after" };
    let query = [("order_by", order.to_owned())];
    client.list((&["dags", dag, "dagRuns"], "dag_runs"), &query, most).await
}

async fn read_run(
    Poll { client, now, .. }: Poll<'_>,
    (dag, id): &Name,
    head: Option<wire::Run>,
    known: Option<&Run>,
) -> std::result::Result<Run, Fault> {
    let path = ["dags", dag, "dagRuns", id];
    let head = match head {
        Some(head) => head,
        None => client.get(&path, &[]).await?,
    };
    let run = Run::read(client, head, known, now - OVERLAP).await?;
    // The run may have failed after its head was read, and a skip releases what waits for the task.
    if !run.head.has_ended() && run.skip_count() > known.map_or(0, Run::skip_count) {
        let head: wire::Run = client.get(&path, &[]).await?;
        if head.has_ended() {
            return Run::read(client, head, Some(&run), now - OVERLAP).await;
        }
    }
    Ok(run)
}
