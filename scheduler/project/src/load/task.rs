//! Reads one task, once its defaults and placeholders are filled in.

use std::collections::BTreeMap;

use landfall_model::table::{Lineage, Table};
use landfall_scheduler::workflow::{
    Branching, Condition, Due, Rerun, Retry, Sla, Task, When, Window,
};
use landfall_spec::Action;

use super::defaults::Defaults;
use super::shared::SharedConfig;
use crate::TaskDetails;
use crate::report::{Location, Reporter};
use crate::spec::task::{LongNeed, SlaKeys, TableKeys, TaskDefaults, TaskKeys};
use crate::spec::values::{Slots, TableName};
use crate::yaml::{Entry, Node, decode, keys_of};

#[derive(Clone)]
pub(super) struct TaskDraft {
    /// `needs` is resolved from `declared_needs` once every workflow has been read.
    pub task: Task,
    pub declared_needs: Vec<DeclaredNeed>,
    /// `None` if the action is invalid.
    pub details: Option<TaskDetails>,
    /// The nodes that a task type's validation errors can point to.
    pub action: Node,
    /// Whether it has the key `reads`, which then stands in for what its SQL does not tell.
    pub declares_reads: bool,
    pub max_active_items: Option<u32>,
    /// Why its lineage is unknown.
    pub unknown_reason: Option<String>,
    /// The location of its name.
    pub location: Location,
    pub sla_location: Location,
    pub renamed_location: Location,
}

/// An entry of `needs`, as written.
#[derive(Clone)]
pub(super) struct DeclaredNeed {
    pub upstream: Upstream,
    pub window: Window,
    pub location: Location,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Upstream {
    /// `task`, `workflow/task`, or [`AUTO`].
    Task(String),
    /// The tasks that write it.
    Table(Table),
}

/// Stands for the writers of all that a task reads, unless its workflow has a task of this name.
pub(super) const AUTO: &str = "auto";

impl DeclaredNeed {
    /// A need of `task` or `workflow/task` in the matching runs.
    pub fn task(name: String, location: Location) -> Self {
        Self { upstream: Upstream::Task(name), window: Window::default(), location }
    }
}

pub(super) fn task_keys() -> Vec<&'static str> {
    [Action::KEYS, keys_of::<TaskKeys>(), keys_of::<TaskDefaults>()].concat()
}

impl TaskDraft {
    /// Reads a task. Its name stays empty unless it has the key `name`.
    pub fn read(entry: &Entry, node: &Node, shared: &SharedConfig, report: &Reporter) -> Self {
        let own: TaskKeys = part(node, report);
        let keys: TaskDefaults = part(node, report);
        let location = |key| node.location_of(&[key]);
        let needs = node.get("needs").map_or(&[][..], Node::items);
        if own.when == Some(When::AnyFailed) && needs.is_empty() {
            let hint = "list under `needs` the tasks whose failure should start it";
            report.error(location("when"), "with no `needs`, this task would never run", hint);
        }
        if let Some(owner) = &keys.owner {
            shared.check_owner(&owner.0, location("owner"), report);
        }
        let action = read_action(entry, node, report);
        let is_unsafe_to_rerun = action.as_ref().is_some_and(Action::is_unsafe_to_rerun);
        let default = Task::named(own.name.map(|name| name.0).unwrap_or_default());
        let type_queue =
            node.entries().iter().find_map(|entry| shared.default_queues.get(&*entry.key));
        let task = Task {
            owner: keys.owner.map(|owner| owner.0),
            when: own.when.unwrap_or_default(),
            branching: own.condition.map(|text| {
                let condition = Condition { text: text.trim().to_owned(), by_date: None };
                Box::new(Branching { condition: Some(condition), ..Branching::default() })
            }),
            pools: read_pools(node.get("pool"), shared, report),
            queue: keys.queue.map(|queue| queue.0).or(type_queue.cloned()).unwrap_or(default.queue),
            priority: keys.priority.map_or(default.priority, |priority| priority.0),
            retry: Retry {
                retries: keys.retries.map_or(default.retry.retries, |retries| retries.0 as u16),
                delay: keys.retry_delay.map_or(default.retry.delay, |delay| delay.0),
                backoff: keys.retry_backoff.map_or(default.retry.backoff, |factor| factor.0),
                max_delay: keys.max_retry_delay.map(|delay| delay.0),
            },
            timeout: keys.timeout.map(|timeout| timeout.0),
            sla: keys.sla.zip(node.get("sla")).and_then(|(sla, node)| read_sla(sla, node, report)),
            rerun: keys.rerun.unwrap_or(if is_unsafe_to_rerun {
                Rerun::Confirm
            } else {
                Rerun::Allow
            }),
            is_serial: action.as_ref().is_some_and(Action::keeps_position),
            renamed_from: own.renamed_from,
            lineage: Lineage::new(
                read_tables(node, "reads", shared, report),
                read_tables(node, "writes", shared, report),
            ),
            ..default
        };
        if task.retry.max_delay.is_some_and(|longest| longest < task.retry.delay) {
            let message = "`max_retry_delay` is shorter than `retry_delay`";
            report.warn(location("max_retry_delay"), message, "every wait will be the shorter one");
        }
        let (params, env, description) = (keys.params, keys.env, own.description);
        let details = action.map(|action| TaskDetails {
            action,
            acts_for: task.owner.clone(),
            list: None,
            params,
            env,
            probes: keys.probes,
            memory_limit: keys.memory_limit.map(|size| size.0),
            on_volume_anomaly: keys.on_volume_anomaly.unwrap_or_default(),
            uses: Default::default(),
            needed_tables: Vec::new(),
            has_own_rerun: keys.rerun.is_some(),
            description,
        });
        Self {
            task,
            declared_needs: needs
                .iter()
                .filter_map(|need| read_need(need, shared, report))
                .collect(),
            details,
            action: node.only(|key| {
                Action::KEYS.contains(&key)
                    || matches!(key, "env" | "params" | "probes" | "if" | "for_each")
            }),
            declares_reads: node.get("reads").is_some(),
            max_active_items: own.max_active_items.map(|items| items.0 as u32),
            unknown_reason: None,
            location: entry.location,
            sla_location: location("sla"),
            renamed_location: location("renamed_from"),
        }
    }
}

fn part<T: serde::de::DeserializeOwned + Default>(task: &Node, report: &Reporter) -> T {
    let keys = keys_of::<T>();
    decode(&task.only(|key| keys.contains(&key)), "task", report).unwrap_or_default()
}

fn read_action(entry: &Entry, task: &Node, report: &Reporter) -> Option<Action> {
    let actions = task.only(|key| Action::KEYS.contains(&key));
    match actions.entries() {
        [_] => return decode(&actions, "task", report),
        [] => {
            let hint = format!("give it one of `{}`", Action::KEYS.join("`, `"));
            report.error(entry.location, format!("task `{}` has no action", entry.key), hint);
        }
        [first, second, ..] => {
            let message = format!("a task cannot have both `{}` and `{}`", first.key, second.key);
            report.error(second.location, message, "make two tasks, and let one need the other");
        }
    }
    None
}

fn read_need(node: &Node, shared: &SharedConfig, report: &Reporter) -> Option<DeclaredNeed> {
    if !node.is_map() {
        return Some(DeclaredNeed::task(decode(node, "needs", report)?, node.location));
    }
    let LongNeed { task, table, connection, period, offset } = decode(node, "needs", report)?;
    // Drop a need with an invalid key, which would cause misleading errors.
    let written = node.entries().iter().filter(|entry| !entry.value.is_null()).count();
    let read = [task.is_some(), table.is_some(), connection.is_some(), period.is_some()];
    if written > read.into_iter().chain([offset.is_some()]).filter(|is_read| *is_read).count() {
        return None;
    }
    let (key, upstream) = match (task, table, connection) {
        (Some(name), None, None) => ("task", Upstream::Task(name)),
        (None, Some(table), connection) => {
            let keys = TableKeys { table, connection };
            ("table", Upstream::Table(checked_table(keys, node, shared, report)?))
        }
        _ => {
            let hint = "write `{task: NAME}` or `{table: NAME}`; `connection` goes with `table`";
            report.error(node.location, "a need has either `task` or `table`", hint);
            return None;
        }
    };
    let window = Window { period, offset: offset.map_or(0, |offset| offset.0) };
    Some(DeclaredNeed { upstream, window, location: node.location_of(&[key]) })
}

fn read_tables(task: &Node, key: &str, shared: &SharedConfig, report: &Reporter) -> Vec<Table> {
    let items = task.get(key).map_or(&[][..], Node::items).iter();
    let tables = items.filter_map(|node| match node.is_map() {
        true => checked_table(decode(node, key, report)?, node, shared, report),
        false => Some(Table::named(&decode::<TableName>(node, key, report)?.0)),
    });
    tables.collect()
}

fn checked_table(
    TableKeys { table, connection }: TableKeys,
    node: &Node,
    shared: &SharedConfig,
    report: &Reporter,
) -> Option<Table> {
    if let Some(name) = &connection {
        let location = node.location_of(&["connection"]);
        shared.find("connection", &shared.connections, (name, location), report)?;
    }
    Some(Table { connection, ..Table::named(&table.0) })
}

/// Reads one pool, a list of pools, or a map from pools to slots.
pub(super) fn read_pools(
    node: Option<&Node>,
    shared: &SharedConfig,
    report: &Reporter,
) -> Vec<(String, u32)> {
    let mut pools = BTreeMap::new();
    let mut take = |name: &str, location: Location, slots: u32| {
        let size = shared.find("pool", &shared.pools, (name, location), report);
        if let Some(size) = size.filter(|size| slots > **size) {
            let message =
                format!("the task needs {slots} slots of pool `{name}`, which has {size}");
            report.error(
                location,
                message,
                "it could never start; take fewer, or enlarge the pool",
            );
        }
        if pools.insert(name.to_owned(), slots).is_some() {
            let hint = format!("for two slots, write `pool: {{{name}: 2}}`");
            report.error(location, format!("pool `{name}` is listed twice"), hint);
        }
    };
    for item in node.into_iter().flat_map(Node::items) {
        for Entry { key, location, value } in item.entries() {
            let slots = decode::<Slots>(value, key, report);
            take(key, *location, slots.map_or(1, |slots| slots.0 as u32));
        }
        if let Some(name) =
            (!item.is_map()).then(|| decode::<String>(item, "pool", report)).flatten()
        {
            take(&name, item.location, 1);
        }
    }
    let mut pools = Vec::from_iter(pools);
    pools.shrink_to_fit();
    pools
}

pub(super) fn read_sla(keys: SlaKeys, node: &Node, report: &Reporter) -> Option<Sla> {
    let has = |key| node.get(key).is_some();
    let due = match (keys.by, keys.within) {
        (Some(_), None) if has("day") && keys.day.is_none() => return None,
        (Some(time), None) => Due::By { time: time.0, day: keys.day.map(|day| day.0 as u16) },
        (None, Some(_)) if has("day") => {
            report.error(
                node.location_of(&["day"]),
                "`day` goes with `by`, not `within`",
                "remove it",
            );
            return None;
        }
        (None, Some(length)) => Due::Within(length.0),
        (None, None) if has("by") || has("within") => return None,
        _ => {
            let hint = "write `sla: {by: \"07:00\"}` or `sla: {within: 90m}`";
            report.error(node.location, "an SLA has either `by` or `within`", hint);
            return None;
        }
    };
    Some(Sla { due, importance: keys.importance.map_or(1, |importance| importance.0 as u8) })
}

impl Defaults {
    pub fn check_pools(&self, shared: &SharedConfig, report: &Reporter) {
        let pool =
            self.0.iter().find(|entry| &*entry.key == "pool" && !entry.value.has_placeholder());
        read_pools(pool.map(|entry| &entry.value), shared, report);
    }
}
