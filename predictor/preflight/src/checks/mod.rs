//! Read-only checks of the resources that upcoming tasks will need.

mod database;
mod findings;
mod machine;
mod schema;
mod state;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt as _;
use landfall_engine::{Engine, EngineEvent, Snapshot, now};
use landfall_live::{Finding, Fleet};
use landfall_model::state::InstanceState;
use landfall_scheduler::dispatch::Progress;
use landfall_store::Origin;
use tokio::runtime::Handle;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use self::database::CheckResult;
use self::findings::{ConnectionCheck, Findings, UpcomingTask};
use self::state::PreflightState;
use crate::error::PreflightError;

const MAX_CONCURRENT_SESSIONS: usize = 8;
/// The interval is at least this many times the longest session of the previous round.
const IDLE_TO_WORK_RATIO: u32 = 50;
const MAX_BACKOFF: Duration = Duration::from_mins(30);
const MIN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Checker {
    /// The leader's term in which `state` was read.
    epoch: Option<i64>,
    state: PreflightState,
    results: HashMap<String, CheckResult>,
}

pub async fn run(engine: Engine, findings: watch::Sender<Option<Arc<Vec<Finding>>>>) {
    let (mut checker, mut events) = (Checker::default(), engine.events());
    loop {
        sleep(MIN_INTERVAL).await;
        events = events.resubscribe();
        let Some(snapshot) = engine.snapshot().await else { continue };
        let settings = &snapshot.project.settings.monitoring;
        let mut interval = settings.preflight_every.duration();
        let checked = match settings.preflight {
            true => checker.run_round(&engine, snapshot).await,
            false => Ok(Default::default()),
        };
        match checked {
            Ok((found, busy)) => {
                interval = interval.max((busy * IDLE_TO_WORK_RATIO).min(MAX_BACKOFF));
                let found = Some(Arc::new(found));
                findings.send_if_modified(|current| std::mem::replace(current, found) != *current);
            }
            Err(error) => {
                tracing::warn!("cannot run preflight checks: {error}");
                checker.epoch = None;
            }
        }
        let published = async {
            loop {
                match events.recv().await {
                    Ok(EngineEvent::Published(_)) => return,
                    Err(RecvError::Closed) => std::future::pending().await,
                    _ => {}
                }
            }
        };
        let _ = timeout(interval.saturating_sub(MIN_INTERVAL), published).await;
    }
}

impl Checker {
    /// Returns the findings, and the duration of the longest database session.
    async fn run_round(
        &mut self,
        engine: &Engine,
        snapshot: Snapshot,
    ) -> Result<(Vec<Finding>, Duration), PreflightError> {
        let (store, term) = (engine.store(), snapshot.term);
        if self.epoch.replace(term.epoch) != Some(term.epoch) {
            let stored = store.preflight_state().await?;
            self.state =
                stored.and_then(|stored| serde_json::from_value(stored).ok()).unwrap_or_default();
        }
        let (before, fleet) = (self.state.clone(), Fleet::read(engine).await?);
        let (mut checker, own) = (std::mem::take(self), engine.clone());
        // Sessions cannot move between threads.
        let work = move || {
            (Handle::current().block_on(checker.check_all(&own, &snapshot, &fleet)), checker)
        };
        let found;
        (found, *self) = spawn_blocking(work).await?;
        if self.state != before {
            let body = serde_json::to_value(&self.state).expect("it has only text keys");
            store.save_preflight_state(term, &body).await?;
        }
        Ok(found)
    }

    async fn check_all(
        &mut self,
        engine: &Engine,
        snapshot: &Snapshot,
        fleet: &Fleet,
    ) -> (Vec<Finding>, Duration) {
        let (project, base) = (&snapshot.project, &engine.settings().project_folder);
        let (tasks, mut found) = (upcoming_tasks(snapshot, fleet), Findings::default());
        machine::check(&tasks, project, base, &mut found);
        self.state.sync_project(project, now());
        let mut users = HashMap::<&str, Vec<_>>::new();
        for task in &tasks {
            task.uses
                .connections
                .iter()
                .for_each(|used| users.entry(&used.name).or_default().push((task, used)));
        }
        let mut earlier = std::mem::take(&mut self.results);
        let results = self.state.connections.iter_mut().filter_map(|(name, baseline)| {
            let (users, earlier) = (users.remove(name.as_str())?, earlier.remove(name));
            let check = ConnectionCheck { name, project, base, users };
            Some(async move { (name.clone(), check.run(baseline, earlier).await) })
        });
        self.results = futures_util::stream::iter(results)
            .buffer_unordered(MAX_CONCURRENT_SESSIONS)
            .collect()
            .await;
        let visited = self.results.values().flat_map(|result| result.findings.0.clone());
        found.0.extend(visited);
        let mut masker = engine.settings().masker.clone();
        project.mask_secrets(&mut masker, base);
        let masked = found.0.into_iter().map(|((root, cause, subject), finding)| {
            let key = masker.mask(&format!("{root} {cause:?} {subject}"));
            (key, Finding { evidence: masker.mask(&finding.evidence), ..finding })
        });
        let findings = self.state.with_first_seen(masked, now());
        (findings, self.results.values().map(|result| result.busy).max().unwrap_or_default())
    }
}

fn upcoming_tasks<'a>(snapshot: &'a Snapshot, fleet: &Fleet) -> Vec<UpcomingTask<'a>> {
    let (graph, mut found) = (&snapshot.graph, BTreeMap::new());
    for instance in graph.plan().instances() {
        let is_test = snapshot.runs[graph.plan().run_of(instance).index()]
            .is_some_and(|stored| stored.origin == Origin::Test);
        let (run, task) = (graph.run_of(instance), graph.task(instance));
        // A finding must outlast the start of an attempt, and a failure that someone may clear.
        let is_upcoming = match snapshot.dispatcher.progress(instance) {
            Progress::Running { .. } => true,
            Progress::Waiting { .. } => !run.settings.paused,
            Progress::Ended { ending, .. } => {
                ending == InstanceState::Failed && !run.settings.paused
            }
        };
        if is_upcoming && !is_test {
            found.insert((run.workflow.name.as_str(), task.name.as_str()), task);
        }
    }
    let tasks = found.into_iter().filter_map(|((workflow, task), defined)| {
        let uses = &snapshot.project.task(workflow, task)?.uses;
        let (has_upstream, is_local) =
            (!defined.needs.is_empty(), fleet.runs_only_here(&defined.queue));
        Some(UpcomingTask { workflow, task, uses, has_upstream, is_local })
    });
    tasks.collect()
}
