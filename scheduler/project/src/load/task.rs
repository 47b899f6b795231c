//! Reads one task, once its defaults and placeholders are filled in.

use std::collections::BTreeMap;

use landfall_executors::Action;
use landfall_scheduler::workflow::{Due, Rerun, Retry, Sla, Task, When, Window};

use super::shared::Shared;
use crate::TaskDetails;
use crate::report::{Place, Report};
use crate::spec::task::{LongNeed, SlaKeys, TaskDefaults, TaskKeys};
use crate::spec::values::Slots;
use crate::yaml::{Entry, Node, decode, keys_of};

pub(super) struct TaskDraft {
    /// Its `needs` are filled in from `wants`, once every workflow has been read.
    pub task: Task,
    pub wants: Vec<Want>,
    /// `None` if the action is wrong.
    pub details: Option<TaskDetails>,
    /// The keys in which a task type may find fault.
    pub action: Node,
    pub sla_place: Place,
    pub renamed_place: Place,
}

/// An entry of `needs`, as written.
pub(super) struct Want {
    pub name: String,
    pub window: Window,
    pub place: Place,
}

pub(super) fn task_keys() -> Vec<&'static str> {
    [Action::KEYS, keys_of::<TaskKeys>(), keys_of::<TaskDefaults>()].concat()
}

impl TaskDraft {
    /// The task has no name yet, unless it has the key `name`.
    pub fn read(entry: &Entry, node: &Node, shared: &Shared, report: &Report) -> Self {
        let own: TaskKeys = part(node, report);
        let keys: TaskDefaults = part(node, report);
        let place = |key| node.place_of(&[key]);
        let needs = node.get("needs").map_or(&[][..], Node::items);
        if own.when == Some(When::AnyFailed) && needs.is_empty() {
            let hint = "list under `needs` the tasks whose failure should start it";
            report.error(place("when"), "with no `needs`, this task would never run", hint);
        }
        if let Some(owner) = &keys.owner {
            shared.check_owner(&owner.0, place("owner"), report);
        }
        let action = read_action(entry, node, report);
        let is_of_its_day = action.as_ref().is_some_and(Action::is_of_its_day);
        let usual = Task::named(own.name.map(|name| name.0).unwrap_or_default());
        let of_type = node.entries().iter().find_map(|it| shared.default_queues.get(&*it.key));
        let task = Task {
            owner: keys.owner.map(|owner| owner.0),
            when: own.when.unwrap_or_default(),
            pools: read_pools(node.get("pool"), shared, report),
            queue: keys.queue.map(|queue| queue.0).or(of_type.cloned()).unwrap_or(usual.queue),
            priority: keys.priority.map_or(usual.priority, |priority| priority.0),
            retry: Retry {
                retries: keys.retries.map_or(usual.retry.retries, |retries| retries.0 as u16),
                delay: keys.retry_delay.map_or(usual.retry.delay, |delay| delay.0),
                backoff: keys.retry_backoff.map_or(usual.retry.backoff, |factor| factor.0),
                max_delay: keys.max_retry_delay.map(|delay| delay.0),
            },
            timeout: keys.timeout.map(|timeout| timeout.0),
            sla: keys.sla.zip(node.get("sla")).and_then(|(sla, node)| read_sla(sla, node, report)),
            rerun: keys.rerun.unwrap_or(if is_of_its_day { Rerun::Confirm } else { Rerun::Allow }),
            is_serial: action.as_ref().is_some_and(Action::keeps_position),
            renamed_from: own.renamed_from,
            ..usual
        };
        if task.retry.max_delay.is_some_and(|longest| longest < task.retry.delay) {
            let message = "`max_retry_delay` is shorter than `retry_delay`";
            report.warn(place("max_retry_delay"), message, "every wait will be the shorter one");
        }
        let (params, env, description) = (keys.params, keys.env, own.description);
        let details = action.map(|action| TaskDetails {
            action,
            params,
            env,
            probes: keys.probes,
            memory_limit: keys.memory_limit.map(|size| size.0),
            uses: Default::default(),
            has_own_rerun: keys.rerun.is_some(),
            description,
        });
        Self {
            task,
            wants: needs.iter().filter_map(|need| read_want(need, report)).collect(),
            details,
            action: node.only(|key| {
                Action::KEYS.contains(&key) || matches!(key, "env" | "params" | "probes")
            }),
            sla_place: place("sla"),
            renamed_place: place("renamed_from"),
        }
    }
}

fn part<T: serde::de::DeserializeOwned + Default>(task: &Node, report: &Report) -> T {
    let keys = keys_of::<T>();
    decode(&task.only(|key| keys.contains(&key)), "task", report).unwrap_or_default()
}

fn read_action(entry: &Entry, task: &Node, report: &Report) -> Option<Action> {
    let actions = task.only(|key| Action::KEYS.contains(&key));
    match actions.entries() {
        [_] => return decode(&actions, "task", report),
        [] => {
            let hint = format!("give it one of `{}`", Action::KEYS.join("`, `"));
            report.error(entry.place, format!("task `{}` has no action", entry.key), hint);
        }
        [first, second, ..] => {
            let message = format!("a task cannot have both `{}` and `{}`", first.key, second.key);
            report.error(second.place, message, "make two tasks, and let one need the other");
        }
    }
    None
}

fn read_want(node: &Node, report: &Report) -> Option<Want> {
    let (name, window) = if node.is_map() {
        let LongNeed { task, period, offset } = decode(node, "needs", report)?;
        // With a wrong period or offset it would look like a cycle, or like the wrong run.
        let written = node.entries().iter().filter(|entry| !entry.value.is_null()).count();
        if written > 1 + usize::from(period.is_some()) + usize::from(offset.is_some()) {
            return None;
        }
        (task, Window { period, offset: offset.map_or(0, |offset| offset.0) })
    } else {
        (decode(node, "needs", report)?, Window::default())
    };
    Some(Want { name, window, place: node.place_of(&["task"]) })
}

/// One pool, a list of them, or a map from pools to slots.
pub(super) fn read_pools(
    node: Option<&Node>,
    shared: &Shared,
    report: &Report,
) -> Vec<(String, u32)> {
    let mut pools = BTreeMap::new();
    let mut take = |name: &str, place: Place, slots: u32| {
        let size = shared.find("pool", &shared.pools, (name, place), report);
        if let Some(size) = size.filter(|size| slots > **size) {
            let message =
                format!("the task needs {slots} slots of pool `{name}`, which has {size}");
            report.error(place, message, "it could never start; take fewer, or enlarge the pool");
        }
        if pools.insert(name.to_owned(), slots).is_some() {
            let hint = format!("for two slots, write `pool: {{{name}: 2}}`");
            report.error(place, format!("pool `{name}` is listed twice"), hint);
        }
    };
    for item in node.into_iter().flat_map(Node::items) {
        for Entry { key, place, value } in item.entries() {
            let slots = decode::<Slots>(value, key, report);
            take(key, *place, slots.map_or(1, |slots| slots.0 as u32));
        }
        if let Some(name) =
            (!item.is_map()).then(|| decode::<String>(item, "pool", report)).flatten()
        {
            take(&name, item.place, 1);
        }
    }
    let mut pools = Vec::from_iter(pools);
    pools.shrink_to_fit();
    pools
}

pub(super) fn read_sla(keys: SlaKeys, node: &Node, report: &Report) -> Option<Sla> {
    let has = |key| node.get(key).is_some();
    let due = match (keys.by, keys.within) {
        (Some(_), None) if has("day") && keys.day.is_none() => return None,
        (Some(time), None) => Due::By { time: time.0, day: keys.day.map(|day| day.0 as u16) },
        (None, Some(_)) if has("day") => {
            report.error(
                node.place_of(&["day"]),
                "`day` goes with `by`, not `within`",
                "remove it",
            );
            return None;
        }
        (None, Some(length)) => Due::Within(length.0),
        (None, None) if has("by") || has("within") => return None,
        _ => {
            let hint = "write `sla: {by: \"07:00\"}` or `sla: {within: 90m}`";
            report.error(node.place, "an SLA has either `by` or `within`", hint);
            return None;
        }
    };
    Some(Sla { due, importance: keys.importance.map_or(1, |importance| importance.0 as u8) })
}
