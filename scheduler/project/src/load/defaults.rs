//! `defaults`: the project's, then the workflow's, then the task's own keys.

use std::collections::BTreeMap;

use super::shared::Shared;
use super::task::read_pools;
use crate::report::Report;
use crate::spec::task::TaskDefaults;
use crate::yaml::{Entry, Node, decode, keys_of};

/// These keys are merged name by name. Any other is replaced whole.
const MERGED: [&str; 2] = ["params", "env"];

#[derive(Clone, Default)]
pub(super) struct Defaults(Vec<Entry>);

impl Defaults {
    /// These defaults with a file's own `owner` and `defaults` over them.
    pub fn under(&self, file: Option<&Node>, report: &Report) -> Self {
        let mut merged = self.clone();
        let Some(file) = file else { return merged };
        merged
            .set(file.only(|key| key == "owner").entries().iter().filter(|it| !it.value.is_null()));
        let own = file.get("defaults");
        let own =
            own.and_then(|own| own.with_keys(keys_of::<TaskDefaults>(), "`defaults`", report));
        if let Some(own) = own {
            // Checked here too, since no task may use them. Placeholders wait for a task's scope.
            let plain = own.only(|key| own.get(key).is_some_and(|value| !value.has_placeholder()));
            decode::<TaskDefaults>(&plain, "defaults", report);
            merged.set(own.entries());
        }
        merged
    }

    /// A task's keys, with these defaults for those that it lacks.
    pub fn apply(&self, task: &Node) -> Node {
        let mut merged = self.clone();
        merged.set(task.entries());
        Node::map(task.place, merged.0)
    }

    pub fn check_pools(&self, shared: &Shared, report: &Report) {
        let pool = self.0.iter().find(|it| &*it.key == "pool" && !it.value.has_placeholder());
        read_pools(pool.map(|entry| &entry.value), shared, report);
    }

    fn set<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry>) {
        for entry in entries {
            match self.0.iter_mut().find(|old| old.key == entry.key) {
                Some(old) if MERGED.contains(&&*entry.key) && entry.value.is_map() => {
                    let both = old.value.entries().iter().chain(entry.value.entries());
                    let by_name: BTreeMap<_, _> = both.map(|it| (&it.key, it.clone())).collect();
                    old.value = Node::map(entry.value.place, by_name.into_values());
                }
                Some(old) => *old = entry.clone(),
                None => self.0.push(entry.clone()),
            }
        }
    }
}
