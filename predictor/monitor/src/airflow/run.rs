//! One of Airflow's runs: reading its instances and their tries, and putting them in Landfall's terms.

use std::collections::BTreeMap;

use jiff::Timestamp;
use landfall_engine::observed::{
    AttemptOutcome, InstanceOutcome, PushedAttempt, PushedInstance, PushedRun, RunKind,
};
use landfall_scheduler::calendar::Timetable;
use landfall_scheduler::time::Moment;

use super::client::{Client, Fault, Result, Version};
use super::dag::Dag;
use super::wire;

/// Airflow 2 pages a run's instances in no order, so a change between two pages can hide one.
const MOST_PASSES: u32 = 3;

#[derive(Clone, Debug)]
pub struct Run {
    pub head: wire::Run,
    /// What changed before this, by Airflow's clock, has been read.
    pub read_until: Timestamp,
    /// By task and index.
    instances: BTreeMap<(String, i64), Instance>,
}

#[derive(Clone, Debug)]
struct Instance {
    current: wire::Instance,
    /// Those that Airflow has put into its history.
    tries: Vec<wire::Try>,
}

impl Run {
    /// Of an open run that is `known`, only what has changed since is asked for.
    pub async fn read(
        client: &Client,
        head: wire::Run,
        known: Option<&Self>,
        read_until: Timestamp,
    ) -> Result<Self> {
        let kept = known.filter(|it| !head.has_ended() || it.head == head);
        let since = kept.map(|it| ("updated_at_gte", it.read_until.to_string()));
        let order = (client.version == Version::Three).then(|| ("order_by", "id".to_owned()));
        let query: Vec<_> = since.into_iter().chain(order).collect();
        let path = ["dags", &head.dag_id, "dagRuns", &head.dag_run_id, "taskInstances"];
        let mut changed = BTreeMap::new();
        for _ in 0..MOST_PASSES {
            let listed: Vec<wire::Instance> =
                client.list((&path, "task_instances"), &query, usize::MAX).await?;
            let count = listed.len();
            changed.extend(listed.into_iter().map(|it| ((it.task_id.clone(), it.map_index), it)));
            if changed.len() >= count {
                break;
            }
        }
        let mut instances = kept.map(|it| it.instances.clone()).unwrap_or_default();
        for (key, current) in changed {
            let earlier = known.and_then(|it| it.instances.get(&key));
            let tries = match earlier.filter(|it| it.current.latest == current.latest) {
                Some(earlier) => earlier.tries.clone(),
                None if has_history(&current.latest) => tries(client, &path, &current).await?,
                None => Vec::new(),
            };
            // A mapped task is one instance until its copies are known.
            if key.1 >= 0 {
                instances.remove(&(key.0.clone(), -1));
            }
            instances.insert(key, Instance { current, tries });
        }
        instances.retain(|_, it| it.current.latest.state() != "removed");
        Ok(Self { head, read_until, instances })
    }

    pub fn instances(&self) -> impl Iterator<Item = &wire::Instance> {
        self.instances.values().map(|it| &it.current)
    }

    /// Airflow calls a run a success if its last tasks succeeded.
    pub fn has_failure(&self) -> bool {
        self.instances().any(|it| matches!(it.latest.state(), "failed" | "upstream_failed"))
    }

    /// `timetable` comes with whether runs are due at its very ticks.
    pub fn pushed(&self, dag: &Dag, timetable: Option<&(Timetable, bool)>) -> Option<PushedRun> {
        let (head, due) = (&self.head, self.head.due()?);
        let kind = match &*head.run_type {
            "backfill" => RunKind::Backfill,
            "scheduled" => RunKind::Schedule,
            "asset_triggered" | "dataset_triggered" if timetable.is_some_and(|it| !it.1) => {
                RunKind::Schedule
            }
            _ => RunKind::Hand,
        };
        let last_tick = |at: Timestamp| timetable?.0.last_at_or_before(Moment::from(at));
        let is_after_tick = kind != RunKind::Hand && timetable.is_some_and(|it| !it.1);
        let tick = last_tick(due).filter(|_| is_after_tick).map(|it| it.at.timestamp());
        let ds = head.data_interval_end.filter(|_| kind == RunKind::Hand).and_then(last_tick);
        // Until a mapped task is expanded, it is taken to have as many copies as the last time.
        let mapped = dag.mapped_tasks();
        let instances = self.instances.values().filter(|Instance { current, .. }| {
            current.map_index >= 0
                || current.latest.state.is_some()
                || !mapped.contains(&*current.task_id)
        });
        Some(PushedRun {
            workflow: head.dag_id.clone(),
            id: head.dag_run_id.clone(),
            scheduled_at: tick.unwrap_or(due),
            kind,
            ds: ds.map(|tick| tick.ds),
            ended_at: head.has_ended().then(|| head.end_date.unwrap_or(due)),
            instances: instances.map(Instance::pushed).collect(),
        })
    }
}

impl Instance {
    fn pushed(&self) -> PushedInstance {
        let wire::Instance { task_id, map_index, latest, .. } = &self.current;
        let state = match latest.state() {
            "success" => Some(InstanceOutcome::Success),
            "failed" => Some(InstanceOutcome::Failed),
            "skipped" => Some(InstanceOutcome::Skipped),
            "upstream_failed" => Some(InstanceOutcome::Blocked),
            "none" | "up_for_retry" => Some(InstanceOutcome::Waiting),
            // It may be a sensor between two pokes, whose first attempt is still running.
            "scheduled" | "queued" => (latest.try_number > 1).then_some(InstanceOutcome::Waiting),
            _ => None,
        };
        // A try that was marked as a success afterwards is in the history as what it was.
        let tries = self.tries.iter().filter(|it| it.end_date.is_some()).chain([latest]);
        let mut attempts = BTreeMap::new();
        for attempt in tries.filter_map(attempt) {
            attempts.entry(attempt.number).or_insert(attempt);
        }
        let has_ended = state.is_some_and(|it| it != InstanceOutcome::Waiting);
        PushedInstance {
            task: if *map_index < 0 { task_id.clone() } else { format!("{task_id}[{map_index}]") },
            state,
            ended_at: latest.end_date.filter(|_| has_ended),
            attempts: attempts.into_values().collect(),
        }
    }
}

fn has_history(latest: &wire::Try) -> bool {
    latest.try_number > 1 || (latest.try_number, latest.state()) == (1, "none")
}

async fn tries(client: &Client, run: &[&str], of: &wire::Instance) -> Result<Vec<wire::Try>> {
    let index = of.map_index.to_string();
    let tail = [Some(&*of.task_id), (of.map_index >= 0).then_some(&*index), Some("tries")];
    let path: Vec<_> = run.iter().copied().chain(tail.into_iter().flatten()).collect();
    match client.get::<wire::Tries>(&path, &[]).await {
        Ok(tries) => Ok(tries.task_instances),
        // Airflow keeps earlier tries since 2.10.
        Err(Fault::NotFound(_)) => Ok(Vec::new()),
        Err(fault) => Err(fault),
    }
}

/// `None` for a try that has not begun, or ended without running.
fn attempt(of: &wire::Try) -> Option<PushedAttempt> {
    let status = match of.state() {
        "success" => AttemptOutcome::Success,
        "failed" | "up_for_retry" => AttemptOutcome::Failed,
        "none" | "scheduled" | "queued" | "skipped" | "upstream_failed" | "removed" => return None,
        _ => AttemptOutcome::Running,
    };
    let ended_at = if status == AttemptOutcome::Running { None } else { Some(of.end_date?) };
    let start = of.start_date.or(ended_at)?;
    // One that failed in the queue still bears the start of the try before it.
    let never_began = status == AttemptOutcome::Failed && of.queued_when > Some(start);
    let started_at = ended_at.filter(|&end| never_began || end < start).unwrap_or(start);
    let number = of.try_number.max(1);
    // An `EmptyOperator` is never queued. All since its tick, such as a pause, would count as delay.
    let queued_at = of.queued_when.or(Some(started_at));
    Some(PushedAttempt { number, status, queued_at, started_at, ended_at })
}
