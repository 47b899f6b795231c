//! What a project's definitions tell the models.

use landfall_scheduler::instance_graph::ANY_QUEUE;
use landfall_scheduler::workflow::{SharedResource, Task};
use serde::{Deserialize, Serialize};

use super::days::Days;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelSettings {
    pub days: Days,
    pub shared_resources: Vec<SharedResource>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TaskProfile {
    pub owner: Option<String>,
    /// With the slots that the task takes in each.
    pub pools: Vec<(String, u32)>,
    pub connections: Vec<String>,
    pub queue: String,
    pub retries: u16,
    /// The task is a sensor: it only waits for something outside.
    pub waits: bool,
    /// The task has a run-time list, and the rest describes its items.
    pub fans_out: bool,
}

/// Tasks that may run on one shared resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Group {
    Pool(String),
    Connection(String),
    Queue(String),
    /// A queue's tasks with no pool or connection, which probably compute on the worker.
    Local(String),
}

impl TaskProfile {
    /// The profile of a task that names no connection and does not wait.
    pub fn of(task: &Task) -> Self {
        Self {
            owner: task.owner.clone(),
            pools: task.pools.clone(),
            queue: task.queue.clone(),
            retries: task.retry.retries,
            fans_out: task.fans_out(),
            ..Self::default()
        }
    }

    /// The names of the systems whose failures the task shares. A script names no connection, but
    /// its pool usually stands for one.
    pub(super) fn systems(&self) -> Vec<&str> {
        match self.connections.is_empty() {
            true => self.pools.iter().map(|(name, _)| name.as_str()).collect(),
            false => self.connections.iter().map(String::as_str).collect(),
        }
    }

    /// The groups in which contention is looked for.
    pub(super) fn groups(&self) -> impl Iterator<Item = Group> {
        let pools = self.pools.iter().map(|(name, _)| Group::Pool(name.clone()));
        let connections = self.connections.iter().cloned().map(Group::Connection);
        pools.chain(connections).chain(self.is_local().then(|| Group::Local(self.queue.clone())))
    }

    /// The most slots that the task takes in any of the groups. 0 if it is in none.
    pub(super) fn slots_in(&self, groups: &[Group]) -> u32 {
        let slots = groups.iter().map(|group| match group {
            Group::Pool(name) => {
                self.pools.iter().find(|pool| pool.0 == *name).map_or(0, |pool| pool.1)
            }
            Group::Connection(name) => self.connections.contains(name).into(),
            Group::Queue(name) => (self.queue == *name || name == ANY_QUEUE).into(),
            Group::Local(name) => (self.is_local() && self.queue == *name).into(),
        });
        slots.max().unwrap_or(0)
    }

    fn is_local(&self) -> bool {
        self.pools.is_empty() && self.connections.is_empty()
    }
}

impl Group {
    pub(super) fn all_of(declared: &SharedResource) -> Vec<Self> {
        let pools = declared.pools.iter().cloned().map(Self::Pool);
        let connections = declared.connections.iter().cloned().map(Self::Connection);
        pools.chain(connections).chain(declared.queues.iter().cloned().map(Self::Queue)).collect()
    }

    pub(super) fn describe(&self) -> String {
        match self {
            Self::Pool(name) => format!("pool `{name}`"),
            Self::Connection(name) => format!("connection `{name}`"),
            Self::Queue(name) | Self::Local(name) => format!("queue `{name}`"),
        }
    }
}
