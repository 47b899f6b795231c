//! Reads an Airflow run's instances and tries, and converts them to Landfall's model.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use landfall_engine::observed::{PushedAttempt, PushedInstance, PushedRun, RunKind};
use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::Moment;
use landfall_scheduler::calendar::Timetable;

use super::client::{AirflowError, Client, Result, Version};
use super::dag::Dag;
use super::skips::{self, Key};
use super::wire;

/// Airflow 2 pages a run's instances in no order, so a change between two pages can hide one.
const MAX_LIST_PASSES: u32 = 3;

#[derive(Clone, Debug)]
pub struct Run {
    pub head: wire::Run,
    /// Changes before this time (on Airflow's clock) have been read.
    pub read_until: Timestamp,
    instances: BTreeMap<Key, Instance>,
    /// For a failed run, the instances that were skipped around its end.
    last_skipped: HashSet<Key>,
}

#[derive(Clone, Debug)]
struct Instance {
    current: wire::Instance,
    /// Earlier tries, from Airflow's task instance history.
    tries: Vec<wire::Try>,
    /// By try, the first start that was seen. Airflow moves a sensor's start at each poke.
    starts: BTreeMap<u32, Timestamp>,
}

/// An instance's task, and its place in its run.
struct Surroundings<'a> {
    run: &'a Run,
    dag: &'a Dag,
    /// With the names of its upstream tasks. `None` if the DAG no longer has the task.
    task: Option<&'a (&'a wire::Task, Vec<&'a str>)>,
}

impl Run {
    /// Reads a run. For an open run that is `known`, requests only what has changed.
    pub async fn read(
        client: &Client,
        head: wire::Run,
        known: Option<&Self>,
        read_until: Timestamp,
    ) -> Result<Self> {
        let cached = known.filter(|run| !head.has_ended() || run.head == head);
        let since = cached.map(|run| ("updated_at_gte", run.read_until.to_string()));
        let order = (client.version == Version::Three).then(|| ("order_by", "id".to_owned()));
        let query: Vec<_> = since.into_iter().chain(order.clone()).collect();
        let path = ["dags", &head.dag_id, "dagRuns", &head.dag_run_id, "taskInstances"];
        let changed = list_instances(client, &path, &query).await?;
        let has_skips = changed.values().any(|instance| instance.latest.state() == "skipped");
        let last_skipped = match head.end_date.filter(|_| head.state == "failed" && has_skips) {
            // Instances have no update time, but the list can be filtered by it.
            Some(end) => {
                let filters = [
                    ("state", "skipped".to_owned()),
                    ("updated_at_gte", (end - skips::RUN_END_WINDOW).to_string()),
                    ("updated_at_lte", (end + skips::KILL_WINDOW).to_string()),
                ];
                let query: Vec<_> = filters.into_iter().chain(order).collect();
                list_instances(client, &path, &query).await?.into_keys().collect()
            }
            None if head.state == "failed" => {
                cached.map(|run| run.last_skipped.clone()).unwrap_or_default()
            }
            None => HashSet::new(),
        };
        let mut instances = cached.map(|run| run.instances.clone()).unwrap_or_default();
        for (key, current) in changed {
            let earlier = known.and_then(|run| run.instances.get(&key));
            let tries = match earlier.filter(|instance| instance.current.latest == current.latest) {
                Some(earlier) => earlier.tries.clone(),
                None if has_history(&current.latest, last_skipped.contains(&key)) => {
                    tries(client, &path, &current).await?
                }
                None => Vec::new(),
            };
            let mut starts = earlier.map(|earlier| earlier.starts.clone()).unwrap_or_default();
            if let Some(start) =
                current.latest.start_date.filter(|_| current.latest.is_in_progress())
            {
                starts.entry(current.latest.try_number).or_insert(start);
            }
            // A mapped task is one instance until its copies are known.
            if key.1 >= 0 {
                instances.remove(&(key.0.clone(), -1));
            }
            instances.insert(key, Instance { current, tries, starts });
        }
        instances.retain(|_, instance| instance.current.latest.state() != "removed");
        Ok(Self { head, read_until, instances, last_skipped })
    }

    pub fn instances(&self) -> impl Iterator<Item = &wire::Instance> {
        self.instances.values().map(|instance| &instance.current)
    }

    /// Checks the instances, because Airflow marks a run successful if only its last tasks succeed.
    pub fn has_failure(&self) -> bool {
        let mut states = self.instances().map(|instance| instance.latest.state());
        !self.last_skipped.is_empty()
            || states.any(|state| matches!(state, "failed" | "upstream_failed"))
    }

    pub fn skip_count(&self) -> usize {
        self.instances().filter(|instance| instance.latest.state() == "skipped").count()
    }

    /// Converts the run. The flag in `timetable` says whether runs are due exactly at its ticks.
    pub fn pushed(
        &self,
        dag: &Dag,
        timetable: Option<&(Timetable, bool)>,
        now: Timestamp,
    ) -> Option<PushedRun> {
        let (head, mut due) = (&self.head, self.head.due()?);
        let kind = match &*head.run_type {
            "backfill" => RunKind::Backfill,
            "scheduled" => RunKind::Schedule,
            "asset_triggered" | "dataset_triggered"
                if timetable.is_some_and(|schedule| !schedule.1) =>
            {
                RunKind::Schedule
            }
            _ if timetable.is_some() && dag.listed.is_only_triggered() => RunKind::Triggered,
            _ => RunKind::Hand,
        };
        // Until it starts, a run of Airflow 2 has only a logical date, which may be a period ago.
        if kind == RunKind::Triggered
            && head.run_after.or(head.start_date).or(head.end_date).is_none()
        {
            due = due.max(now);
        }
        let is_manual = matches!(kind, RunKind::Hand | RunKind::Triggered);
        let last_tick = |at: Timestamp| timetable?.0.last_at_or_before(Moment::from(at));
        let is_after_tick = !is_manual && timetable.is_some_and(|(_, is_exact)| !is_exact);
        let tick = last_tick(due).filter(|_| is_after_tick).map(|tick| tick.at.timestamp());
        let ds = head.data_interval_end.filter(|_| is_manual).and_then(last_tick);
        // Omit unexpanded mapped tasks, so that their previous number of copies is assumed.
        let mapped = dag.mapped_tasks();
        let instances = self.instances.values().filter(|Instance { current, .. }| {
            current.map_index >= 0
                || current.latest.state.is_some()
                || !mapped.contains(&*current.task_id)
        });
        let cut_short = skips::interrupted(head, dag, self.instances(), &self.last_skipped);
        let tasks = dag.upstream_first();
        let tasks: HashMap<_, _> = tasks.iter().map(|entry| (&entry.0.task_id, entry)).collect();
        let instances = instances.map(|instance| {
            let wire::Instance { task_id, map_index, .. } = &instance.current;
            let cut = cut_short.get(&(task_id.as_str(), *map_index)).copied();
            instance
                .pushed(cut, &Surroundings { run: self, dag, task: tasks.get(task_id).copied() })
        });
        Some(PushedRun {
            workflow: head.dag_id.clone(),
            id: head.dag_run_id.clone(),
            scheduled_at: tick.unwrap_or(due),
            kind,
            ds: ds.map(|tick| tick.ds),
            ended_at: head.has_ended().then(|| head.end_date.unwrap_or(due)),
            instances: instances.collect(),
        })
    }
}

impl Instance {
    /// `cut` is the instance's state and end time, if it was skipped because its run ended.
    fn pushed(
        &self,
        cut: Option<(InstanceState, Timestamp)>,
        around: &Surroundings<'_>,
    ) -> PushedInstance {
        let wire::Instance { task_id, map_index, latest, .. } = &self.current;
        let state = match latest.state() {
            "success" => Some(InstanceState::Success),
            "failed" => Some(InstanceState::Failed),
            "skipped" => Some(cut.map_or(InstanceState::Skipped, |(outcome, _)| outcome)),
            "upstream_failed" => Some(InstanceState::Blocked),
            "none" | "up_for_retry" => Some(InstanceState::Waiting),
            // This may be a sensor between pokes, whose first attempt is still running.
            "scheduled" | "queued" => (latest.try_number > 1).then_some(InstanceState::Waiting),
            _ => None,
        };
        // A try that was later marked successful keeps its original state in the history.
        let tries = self.tries.iter().filter(|attempt| attempt.end_date.is_some()).chain([latest]);
        let mut attempts = BTreeMap::new();
        let stopped = cut.and_then(|(_, end)| self.stopped_attempt(end));
        for attempt in tries.filter_map(|attempt| self.attempt(attempt, around)).chain(stopped) {
            attempts.entry(attempt.number).or_insert(attempt);
        }
        let has_ended = state.is_some_and(|outcome| outcome != InstanceState::Waiting);
        PushedInstance {
            task: if *map_index < 0 { task_id.clone() } else { format!("{task_id}[{map_index}]") },
            state,
            ended_at: cut.map(|(_, end)| end).or(latest.end_date).filter(|_| has_ended),
            attempts: attempts.into_values().collect(),
        }
    }

    /// `None` for a try that has not begun, or ended without running.
    fn attempt(&self, attempt: &wire::Try, around: &Surroundings<'_>) -> Option<PushedAttempt> {
        let status = match attempt.state() {
            "success" => AttemptStatus::Success,
            "failed" | "up_for_retry" => AttemptStatus::Failed,
            "none" | "scheduled" | "queued" | "skipped" | "upstream_failed" | "removed" => {
                return None;
            }
            _ => AttemptStatus::Running,
        };
        let ended_at =
            if status == AttemptStatus::Running { None } else { Some(attempt.end_date?) };
        let seen = self.starts.get(&attempt.try_number).copied();
        let start = seen.or(attempt.start_date).or(ended_at)?;
        let never_began = status == AttemptStatus::Failed
            && seen.is_none()
            && self.has_stale_start(attempt, around.dag.is_known_to_wait(&self.current.task_id));
        let start = self.began_to_wait(attempt, around).map_or(start, |began| began.min(start));
        let started_at = ended_at.filter(|&end| never_began || end < start).unwrap_or(start);
        // An `EmptyOperator` is never queued, and a task that waited is requeued. Always set a
        // queue time, or all time since the tick (such as a pause) would count as delay.
        let queued_at =
            Some(attempt.queued_when.map_or(started_at, |queued| queued.min(started_at)));
        // Airflow schedules a run's first tasks as it starts the run.
        let is_first = attempt.try_number <= 1 && around.task.is_some_and(|task| task.1.is_empty());
        let scheduled = attempt.scheduled_when.filter(|&at| at <= started_at);
        Some(PushedAttempt {
            number: attempt.try_number.max(1),
            status,
            runnable_at: scheduled.or(around.run.head.start_date.filter(|_| is_first)),
            queued_at,
            started_at,
            ended_at,
            message: None,
            rows: None,
        })
    }

    /// Returns when a sensor's try became ready, if Airflow may have replaced its start.
    fn began_to_wait(&self, attempt: &wire::Try, around: &Surroundings<'_>) -> Option<Timestamp> {
        let (task, needs) =
            around.task.filter(|task| around.dag.may_have_moved_start(task.0, attempt))?;
        let mut ready = around.run.head.start_date?;
        if attempt.try_number > 1 {
            let previous =
                self.tries.iter().find(|other| other.try_number + 1 == attempt.try_number);
            let delay =
                SignedDuration::from_secs(task.retry_delay.map_or(0, wire::Delta::in_seconds));
            ready = ready.max(previous?.end_date?.checked_add(delay).ok()?);
        }
        let copies = |&need: &&str| {
            around.run.instances.range((need.to_owned(), i64::MIN)..=(need.to_owned(), i64::MAX))
        };
        let ends =
            needs.iter().flat_map(copies).filter_map(|(_, copy)| copy.current.latest.end_date);
        Some(ends.fold(ready, Timestamp::max))
    }

    /// Returns whether a try has an earlier try's start time, as when it fails while queued.
    fn has_stale_start(&self, attempt: &wire::Try, waits: bool) -> bool {
        let Some(start) = attempt.start_date.filter(|&start| attempt.queued_when > Some(start))
        else {
            return false;
        };
        let earlier = self.tries.iter().filter(|other| other.try_number < attempt.try_number);
        match earlier.max_by_key(|other| other.try_number) {
            Some(other) if other.start_date >= Some(start) || other.end_date > Some(start) => true,
            Some(other) if other.try_number + 1 == attempt.try_number => false,
            // The previous try is not in Airflow's history.
            _ => attempt.try_number > 1 && !waits,
        }
    }

    /// Returns the try that was running when the run ended, if any.
    fn stopped_attempt(&self, end: Timestamp) -> Option<PushedAttempt> {
        let latest = &self.current.latest;
        // A task skipped before it starts has equal start and end times.
        let has_begun = latest.try_number > 0
            && latest.start_date != latest.end_date
            && !self.has_stale_start(latest, false);
        let seen = self.starts.get(&latest.try_number).copied();
        let started_at = seen.or(latest.start_date.filter(|_| has_begun))?.min(end);
        Some(PushedAttempt {
            number: latest.try_number.max(1),
            status: AttemptStatus::Cancelled,
            runnable_at: latest.scheduled_when,
            queued_at: Some(latest.queued_when.map_or(started_at, |queued| queued.min(started_at))),
            started_at,
            ended_at: Some(end),
            message: None,
            rows: None,
        })
    }
}

async fn list_instances(
    client: &Client,
    path: &[&str],
    query: &[(&str, String)],
) -> Result<BTreeMap<Key, wire::Instance>> {
    let mut all = BTreeMap::new();
    for _ in 0..MAX_LIST_PASSES {
        let listed: Vec<wire::Instance> =
            client.list((path, "task_instances"), query, usize::MAX).await?;
        let count = listed.len();
        all.extend(listed.into_iter().map(|one| ((one.task_id.clone(), one.map_index), one)));
        if all.len() >= count {
            break;
        }
    }
    Ok(all)
}

/// Returns whether to fetch earlier tries. A task skipped at the run's end may have been retrying.
fn has_history(latest: &wire::Try, is_last_skipped: bool) -> bool {
    latest.try_number > 1
        || (latest.try_number == 1 && (latest.state() == "none" || is_last_skipped))
}

async fn tries(client: &Client, run: &[&str], instance: &wire::Instance) -> Result<Vec<wire::Try>> {
    let index = instance.map_index.to_string();
    let tail =
        [Some(&*instance.task_id), (instance.map_index >= 0).then_some(&*index), Some("tries")];
    let path: Vec<_> = run.iter().copied().chain(tail.into_iter().flatten()).collect();
    match client.get::<wire::Tries>(&path, &[]).await {
        Ok(tries) => Ok(tries.task_instances),
        // Airflow keeps earlier tries since 2.10.
        Err(AirflowError::NotFound(_)) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}
