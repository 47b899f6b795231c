//! One DAG: its task definitions, and the facts that only its task instances reveal.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use landfall_engine::observed::{PushedTask, PushedWorkflow, RunsWhen};
use landfall_project::parse_name;
use serde_json::Value;

use super::client::Version;
use super::wire;

/// The pool that models `[core] parallelism`.
pub const PARALLELISM: &str = "(parallelism)";
/// Shorter tries do not show how a task waits, since a sensor's first poke may succeed.
const MIN_WORK_DURATION: SignedDuration = SignedDuration::from_mins(1);
/// The colour that sensors inherit from `BaseSensorOperator`. The API names no base classes.
const SENSOR_COLOR: &str = "#e6f1f2";

#[derive(Clone, Debug)]
pub struct Dag {
    pub version: Version,
    pub listed: wire::Dag,
    pub details: wire::Details,
    pub tasks: Vec<wire::Task>,
    /// The DAG's `last_parsed_time` when `details` and `tasks` were read.
    pub parsed: Option<String>,
    pub read_at: Timestamp,
    /// By task.
    pub observed: HashMap<String, TaskObservations>,
}

/// Facts about a task, each from the latest run that showed it.
#[derive(Clone, Debug, Default)]
pub struct TaskObservations {
    priority: Latest<i32>,
    copies: Latest<u32>,
    /// `workflow/task`, where the task may end in `*`.
    targets: Latest<Vec<String>>,
    slot_usage: Latest<SlotUsage>,
}

/// How a task spends most of a try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SlotUsage {
    Working,
    /// Holds no slots, except in a pool with `include_deferred`.
    Deferred,
    /// Holds no slots, between pokes or while waiting for human input.
    Rescheduled,
}

#[derive(Clone, Debug)]
struct Latest<T>(Option<(Timestamp, T)>);

impl Dag {
    /// Restores the observations from what was pushed before this process started.
    pub fn restore_from(&mut self, pushed: &PushedWorkflow) {
        for task in &pushed.tasks {
            let observed = self.observed.entry(task.name.clone()).or_default();
            let across = task.needs.iter().filter(|need| need.contains('/')).cloned().collect();
            observed.priority.update(Timestamp::MIN, Some(task.priority));
            observed.copies.update(Timestamp::MIN, task.copies);
            observed.targets.update(Timestamp::MIN, task.sensor.then_some(across));
            let slot_usage = match task.pools.contains_key(PARALLELISM) {
                true => SlotUsage::Working,
                false if task.pools.is_empty() && (task.waits || task.sensor) => {
                    SlotUsage::Rescheduled
                }
                false => SlotUsage::Deferred,
            };
            observed.slot_usage.update(Timestamp::MIN, Some(slot_usage));
        }
    }

    pub fn learn<'a>(
        &mut self,
        due: Timestamp,
        instances: impl Iterator<Item = &'a wire::Instance>,
    ) {
        let mut copies = HashMap::<&str, u32>::new();
        for instance in instances {
            let observed = self.observed.entry(instance.task_id.clone()).or_default();
            observed.priority.update(due, instance.priority_weight);
            observed.targets.update(due, targets(&instance.rendered_fields));
            observed
                .slot_usage
                .update(due, slot_usage(&instance.latest, due, &observed.slot_usage));
            if instance.map_index >= 0 {
                let count = copies.entry(&instance.task_id).or_default();
                *count += 1;
                observed.copies.update(due, Some(*count));
            } else if instance.latest.state() == "success" && observed.copies.0.is_some() {
                observed.copies.update(due, Some(0));
            }
        }
    }

    /// Returns a pool that models `max_active_tasks`, if the DAG can reach that limit.
    pub fn own_pool(&self) -> Option<(String, u32)> {
        let copies = |task: &wire::Task| self.observed.get(&task.task_id)?.copies.get().copied();
        let count: u32 = self.tasks.iter().map(|task| copies(task).unwrap_or(1)).sum();
        let limit = self.listed.max_active_tasks.filter(|limit| (1..count).contains(limit))?;
        Some((format!("({})", self.listed.dag_id), limit))
    }

    /// Converts the tasks, upstream first. `resolve` maps a sensor's target to tasks, and the root
    /// tasks depend on `producers`.
    pub fn pushed_tasks(
        &self,
        producers: &[String],
        pools: &[wire::Pool],
        resolve: impl Fn(&str) -> Vec<String>,
    ) -> Vec<PushedTask> {
        let (own_pool, unobserved) =
            (self.own_pool().map(|pool| (pool.0, 1)), TaskObservations::default());
        let counts_deferred = |(name, _): &(String, u32)| {
            pools.iter().any(|pool| pool.name == *name && pool.include_deferred == Some(true))
        };
        let tasks = self.upstream_first().into_iter().map(|(task, upstream)| {
            let observed = self.observed.get(&task.task_id).unwrap_or(&unobserved);
            let mut needs = match upstream.is_empty() {
                true => producers.to_vec(),
                false => upstream.into_iter().map(str::to_owned).collect(),
            };
            let targets =
                observed.targets.get().filter(|_| has_targets(task)).into_iter().flatten();
            let targets: Vec<_> = targets.flat_map(|target| resolve(target)).collect();
            // A sensor with an unknown target is treated as an ordinary task.
            let sensor = !targets.is_empty();
            needs.extend(targets);
            needs.sort();
            needs.dedup();
            let slots = task.pool.clone().zip(Some(task.pool_slots.unwrap_or(1.0) as u32));
            let pools = match observed.slot_usage.get() {
                Some(SlotUsage::Rescheduled) => [None, None, None],
                Some(SlotUsage::Deferred) => [slots.filter(counts_deferred), None, None],
                _ => [slots, own_pool.clone(), Some((PARALLELISM.to_owned(), 1))],
            };
            // Airflow's scheduler completes an `EmptyOperator` without a slot.
            let is_empty = task.operator_name.as_deref() == Some("EmptyOperator");
            // Ignore weights set by Landfall, which change with each run.
            let effective = observed.priority.get().copied().filter(|_| !takes_weights(task));
            PushedTask {
                name: task.task_id.clone(),
                owner: task
                    .owner
                    .clone()
                    .filter(|owner| owner != "airflow" && parse_name(owner).is_ok()),
                needs,
                when: match task.trigger_rule.as_deref() {
                    None | Some("all_success") => RunsWhen::AllSucceeded,
                    Some("one_failed" | "all_failed") => RunsWhen::AnyFailed,
                    Some(_) => RunsWhen::AllDone,
                },
                needs_past: task.depends_on_past == Some(true),
                sensor,
                waits: !sensor && waits(task, observed.slot_usage.get().copied()),
                copies: observed.copies.get().copied().filter(|&count| count > 0),
                pools: pools.into_iter().flatten().filter(|_| !is_empty).collect(),
                priority: effective.unwrap_or(task.priority_weight.unwrap_or(1.0) as i32),
                retries: task.retries.unwrap_or(0.0) as u16,
                retry_delay_s: task.retry_delay.map_or(0, |delay| delay.in_seconds().max(0)) as f64,
                retry_backoff: match &task.retry_exponential_backoff {
                    Value::Bool(true) => Some(2.0),
                    factor => factor.as_f64().filter(|&factor| factor > 1.0),
                },
                ..PushedTask::default()
            }
        });
        tasks.collect()
    }

    /// Returns the tasks in execution order, each with its upstream names.
    pub fn upstream_first(&self) -> Vec<(&wire::Task, Vec<&str>)> {
        let tasks = &self.tasks;
        let positions: HashMap<_, usize> =
            tasks.iter().map(|task| &task.task_id).zip(0..).collect();
        let below = |position: usize| {
            let names = tasks[position].downstream_task_ids.iter().flatten();
            names.filter_map(|name| positions.get(name).copied())
        };
        let mut needs = vec![Vec::new(); tasks.len()];
        for (above, task) in tasks.iter().enumerate() {
            below(above).for_each(|position| needs[position].push(&*task.task_id));
        }
        let mut unmet: Vec<_> = needs.iter().map(Vec::len).collect();
        let mut ready: Vec<_> = (0..tasks.len()).filter(|&position| unmet[position] == 0).collect();
        let mut depths = vec![0_u32; tasks.len()];
        while let Some(above) = ready.pop() {
            for position in below(above) {
                depths[position] = depths[position].max(depths[above] + 1);
                unmet[position] -= 1;
                ready.extend((unmet[position] == 0).then_some(position));
            }
        }
        let mut ordered: Vec<_> = depths.into_iter().zip(tasks.iter().zip(needs)).collect();
        ordered.sort_by_key(|&(depth, (task, _))| (depth, &task.task_id));
        ordered.into_iter().map(|(_, task)| task).collect()
    }

    pub fn has_unknown_task<'a>(
        &self,
        mut instances: impl Iterator<Item = &'a wire::Instance>,
    ) -> bool {
        let names: HashSet<_> = self.tasks.iter().map(|task| &task.task_id).collect();
        instances.any(|instance| !names.contains(&instance.task_id))
    }

    pub fn mapped_tasks(&self) -> HashSet<&str> {
        self.tasks
            .iter()
            .filter(|task| task.is_mapped == Some(true))
            .map(|task| &*task.task_id)
            .collect()
    }

    pub fn is_known_to_wait(&self, task: &str) -> bool {
        let slot_usage = self.observed.get(task).and_then(|observed| observed.slot_usage.get());
        slot_usage.is_some_and(|&slot_usage| slot_usage != SlotUsage::Working)
    }

    /// Returns whether a try's start may be only that of its latest poke. The API does not show a
    /// sensor's mode, so any short try of a sensor may be a last poke.
    pub fn may_have_moved_start(&self, task: &wire::Task, attempt: &wire::Try) -> bool {
        let observed = self.observed.get(&task.task_id);
        let slot_usage = observed.and_then(|observed| observed.slot_usage.get());
        let is_one_poke = attempt.start_date.zip(attempt.end_date).is_some_and(|(start, end)| {
            end.duration_since(start) < MIN_WORK_DURATION && attempt.queued_when <= Some(start)
        });
        slot_usage == Some(&SlotUsage::Rescheduled) || (is_one_poke && is_sensor(task))
    }

    pub fn takes_weights(&self) -> bool {
        self.tasks.iter().any(takes_weights)
    }
}

impl<T> Default for Latest<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Latest<T> {
    fn update(&mut self, due: Timestamp, value: Option<T>) {
        if let Some(value) = value.filter(|_| self.0.as_ref().is_none_or(|held| held.0 <= due)) {
            self.0 = Some((due, value));
        }
    }

    fn get(&self) -> Option<&T> {
        self.0.as_ref().map(|held| &held.1)
    }
}

/// Infers slot usage from a try of the run at `due`. A task that waited gets queued again.
fn slot_usage(attempt: &wire::Try, due: Timestamp, known: &Latest<SlotUsage>) -> Option<SlotUsage> {
    let (start, end) = match attempt.state() {
        "deferred" => return Some(SlotUsage::Deferred),
        "up_for_reschedule" | "awaiting_input" => return Some(SlotUsage::Rescheduled),
        "success" => attempt.start_date.zip(attempt.end_date)?,
        _ => return None,
    };
    let resumed = attempt.queued_when?.max(start);
    let (waited, worked) = (resumed.duration_since(start), end.duration_since(resumed));
    if waited > worked.abs() {
        let observed = known.get().copied().filter(|&observed| observed != SlotUsage::Working);
        return Some(observed.unwrap_or(SlotUsage::Deferred));
    }
    // A trigger can end a task without requeuing it, so keep this run's earlier observation.
    let may_have_waited = waited.is_zero() && known.0.is_some_and(|(shown, _)| shown == due);
    (worked >= MIN_WORK_DURATION && !may_have_waited).then_some(SlotUsage::Working)
}

fn takes_weights(task: &wire::Task) -> bool {
    task.weight_rule.as_ref().is_some_and(|rule| rule.ends_with(".LandfallWeight"))
}

/// Returns whether a task waits for something to arrive. An operator that defers only until its own
/// job is done, such as `BigQueryInsertJobOperator`, has a duration.
fn waits(task: &wire::Task, slot_usage: Option<SlotUsage>) -> bool {
    match slot_usage {
        _ if is_sensor(task) => true,
        Some(SlotUsage::Rescheduled) => true,
        Some(SlotUsage::Deferred) => {
            !task.operator_name.as_ref().is_some_and(|name| name.ends_with("Operator"))
        }
        Some(SlotUsage::Working) | None => false,
    }
}

fn is_sensor(task: &wire::Task) -> bool {
    task.ui_color.as_deref() == Some(SENSOR_COLOR)
        || task.operator_name.as_ref().is_some_and(|name| name.to_lowercase().contains("sensor"))
}

/// Detects a sensor of other tasks by its arguments, to include subclasses and exclude
/// `ExternalTaskMarker`.
fn has_targets(task: &wire::Task) -> bool {
    let mut fields = task.template_fields.iter().flatten();
    fields.any(|field| field == "external_task_ids" || field == "landfall_task")
}

/// Returns a sensor's targets, or `None` until its first start renders its arguments.
fn targets(fields: &wire::Targets) -> Option<Vec<String>> {
    if let Some(workflow) = fields.landfall_workflow.as_str() {
        return Some(vec![format!("{workflow}/{}", fields.landfall_task.as_str()?)]);
    }
    let dag = fields.external_dag_id.as_str()?;
    let listed = fields.external_task_ids.as_array().into_iter().flatten();
    let named = listed.chain([&fields.external_task_id]).filter_map(Value::as_str);
    let mut targets: Vec<_> = named.map(|task| format!("{dag}/{task}")).collect();
    if targets.is_empty() {
        let group = fields.external_task_group_id.as_str().map(|group| format!("{group}."));
        targets.push(format!("{dag}/{}*", group.unwrap_or_default()));
    }
    Some(targets)
}
