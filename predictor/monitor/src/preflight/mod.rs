//! Checks what the coming tasks use, hours before they need it. Nothing here changes anything.

mod database;
mod machine;
mod memory;
mod schema;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt as _;
use landfall_engine::{Engine, Notice, Snapshot, now};
use landfall_executors::Uses;
use landfall_predictor::risk::Cause;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::time::Moment;
use landfall_store::Origin;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use self::database::{Errand, Visit};
use self::memory::Memory;
use crate::MonitorError;
use crate::fleet::Fleet;

const SESSIONS_AT_ONCE: usize = 8;
/// A rest is at least this many times as long as the longest session of the round before it.
const REST_PER_WORK: u32 = 50;
const LONGEST_EXTRA_REST: Duration = Duration::from_mins(30);
const SHORTEST_REST: Duration = Duration::from_secs(1);

/// Something that is amiss, and the tasks that it concerns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// What it is about, such as `connection:shop`. Alerts have it as their root cause.
    pub root: String,
    pub cause: Cause,
    pub evidence: String,
    pub probability: f64,
    /// Each as its workflow and its own name.
    pub tasks: Vec<(String, String)>,
    /// When it was first noticed.
    pub since: Moment,
}

/// A task with an instance that has yet to start.
struct Coming<'a> {
    workflow: &'a str,
    task: &'a str,
    uses: &'a Uses,
    /// Whatever runs before it may make what it lacks.
    has_upstream: bool,
    /// No other machine may run it, so what holds here holds for it.
    is_local: bool,
}

/// Findings as they are gathered: one for each thing to say, with all its tasks.
#[derive(Clone, Default)]
struct Found(BTreeMap<(String, Cause, String), Finding>);

#[derive(Default)]
struct Checker {
    /// The leader's term in which `memory` was read.
    epoch: Option<i64>,
    memory: Memory,
    visits: HashMap<String, Visit>,
}

pub async fn run(engine: Engine, findings: watch::Sender<Option<Arc<Vec<Finding>>>>) {
    let (mut checker, mut notices) = (Checker::default(), engine.notices());
    loop {
        sleep(SHORTEST_REST).await;
        notices = notices.resubscribe();
        let Some(snapshot) = engine.snapshot().await else { continue };
        let settings = &snapshot.project.settings.monitoring;
        let mut rest = settings.preflight_every.duration();
        let checked = match settings.preflight {
            true => checker.round(&engine, snapshot).await,
            false => Ok(Default::default()),
        };
        match checked {
            Ok((found, busy)) => {
                rest = rest.max((busy * REST_PER_WORK).min(LONGEST_EXTRA_REST));
                let found = Some(Arc::new(found));
                findings.send_if_modified(|known| std::mem::replace(known, found) != *known);
            }
            Err(error) => {
                tracing::warn!("cannot check ahead: {error}");
                checker.epoch = None;
            }
        }
        let published = async {
            loop {
                match notices.recv().await {
                    Ok(Notice::Published(_)) => return,
                    Err(RecvError::Closed) => std::future::pending().await,
                    _ => {}
                }
            }
        };
        let _ = timeout(rest.saturating_sub(SHORTEST_REST), published).await;
    }
}

impl Checker {
    /// What is amiss, and the longest that a database was kept busy.
    async fn round(
        &mut self,
        engine: &Engine,
        snapshot: Snapshot,
    ) -> Result<(Vec<Finding>, Duration), MonitorError> {
        let (store, term) = (engine.store(), snapshot.term);
        if self.epoch.replace(term.epoch) != Some(term.epoch) {
            let stored = store.preflight_memory().await?;
            self.memory = stored.and_then(|it| serde_json::from_value(it).ok()).unwrap_or_default();
        }
        let (before, fleet) = (self.memory.clone(), Fleet::read(engine).await?);
        let (mut checker, own) = (std::mem::take(self), engine.clone());
        // Sessions cannot move between threads.
        let work =
            move || (Handle::current().block_on(checker.look(&own, &snapshot, &fleet)), checker);
        let found;
        (found, *self) = spawn_blocking(work).await?;
        if self.memory != before {
            let body = serde_json::to_value(&self.memory).expect("it has only text keys");
            store.keep_preflight_memory(term, &body).await?;
        }
        Ok(found)
    }

    async fn look(
        &mut self,
        engine: &Engine,
        snapshot: &Snapshot,
        fleet: &Fleet,
    ) -> (Vec<Finding>, Duration) {
        let (project, base) = (&snapshot.project, &engine.settings().project_folder);
        let (coming, mut found) = (coming(snapshot, fleet), Found::default());
        machine::check(&coming, project, base, &mut found);
        self.memory.follow(project, now());
        let mut users = HashMap::<&str, Vec<_>>::new();
        for task in &coming {
            task.uses
                .connections
                .iter()
                .for_each(|it| users.entry(&it.name).or_default().push((task, it)));
        }
        let mut earlier = std::mem::take(&mut self.visits);
        let visits = self.memory.connections.iter_mut().filter_map(|(name, known)| {
            let (users, earlier) = (users.remove(name.as_str())?, earlier.remove(name));
            let errand = Errand { name, project, base, users };
            Some(async move { (name.clone(), errand.visit(known, earlier).await) })
        });
        self.visits =
            futures_util::stream::iter(visits).buffer_unordered(SESSIONS_AT_ONCE).collect().await;
        let visited = self.visits.values().flat_map(|visit| visit.found.0.clone());
        let mut findings: Vec<Finding> =
            found.0.into_iter().chain(visited).collect::<BTreeMap<_, _>>().into_values().collect();
        let mut masker = engine.settings().masker.clone();
        project.connections.values().for_each(|it| masker.add_connection(it, base));
        findings.iter_mut().for_each(|finding| finding.evidence = masker.mask(&finding.evidence));
        self.memory.date(&mut findings, now());
        (findings, self.visits.values().map(|visit| visit.busy).max().unwrap_or_default())
    }
}

impl Found {
    fn add(
        &mut self,
        task: &Coming<'_>,
        root: &str,
        (cause, probability): (Cause, f64),
        evidence: String,
    ) {
        let key = (root.to_owned(), cause, evidence.clone());
        let (root, tasks, since) = (root.to_owned(), Vec::new(), Moment::default());
        let finding = self.0.entry(key).or_insert(Finding {
            root,
            cause,
            evidence,
            probability,
            tasks,
            since,
        });
        let name = (task.workflow.to_owned(), task.task.to_owned());
        if finding.tasks.last() != Some(&name) {
            finding.tasks.push(name);
        }
    }
}

fn coming<'a>(snapshot: &'a Snapshot, fleet: &Fleet) -> Vec<Coming<'a>> {
    let (graph, mut found) = (&snapshot.graph, BTreeMap::new());
    for instance in graph.plan().instances() {
        let is_test = snapshot.runs[graph.plan().run_of(instance).index()]
            .is_some_and(|it| it.origin == Origin::Test);
        let (run, task) = (graph.run_of(instance), graph.task(instance));
        let is_waiting = matches!(snapshot.dispatcher.progress(instance), Progress::Waiting { .. });
        if is_waiting && !is_test && !run.settings.paused {
            found.insert((run.workflow.name.as_str(), task.name.as_str()), task);
        }
    }
    let tasks = found.into_iter().filter_map(|((workflow, task), defined)| {
        let uses = &snapshot.project.task(workflow, task)?.uses;
        let (has_upstream, is_local) =
            (!defined.needs.is_empty(), fleet.runs_only_here(&defined.queue));
        Some(Coming { workflow, task, uses, has_upstream, is_local })
    });
    tasks.collect()
}
