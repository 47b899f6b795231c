//! Merges `defaults`: the project's, then the workflow's, then the task's own keys.

use std::collections::BTreeMap;

use crate::report::Reporter;
use crate::spec::task::TaskDefaults;
use crate::yaml::{Entry, Node, Scope, decode, keys_of};

/// Keys that are merged entry by entry. All others are replaced.
const MERGED_KEYS: [&str; 3] = ["params", "env", "probes"];

#[derive(Clone, Default)]
pub(super) struct Defaults(pub Vec<Entry>);

impl Defaults {
    /// Returns these defaults overridden by a file's `owner` and `defaults`.
    pub fn overridden_by(&self, file: Option<&Node>, report: &Reporter) -> Self {
        let mut merged = self.clone();
        let Some(file) = file else { return merged };
        merged.set(
            file.only(|key| key == "owner").entries().iter().filter(|entry| !entry.value.is_null()),
        );
        let own = file.get("defaults");
        let own =
            own.and_then(|own| own.with_keys(keys_of::<TaskDefaults>(), "`defaults`", report));
        if let Some(own) = own {
            // Validate here in case no task uses them. Placeholders need a task's scope.
            let plain = own.only(|key| own.get(key).is_some_and(|value| !value.has_placeholder()));
            decode::<TaskDefaults>(&plain, "defaults", report);
            merged.set(own.entries());
        }
        merged
    }

    /// Returns a task's keys with defaults applied and placeholders filled in.
    pub fn apply(&self, task: &Node, scope: Scope) -> Node {
        let mut layers = self.clone();
        layers.set(task.entries());
        let filled = scope.fill(&Node::map(task.location, layers.0));
        let mut merged: Vec<Entry> = Vec::new();
        for entry in filled.entries() {
            match merged.iter_mut().find(|old| old.key == entry.key) {
                Some(old) if old.value.is_map() && entry.value.is_map() => {
                    let both = old.value.entries().iter().chain(entry.value.entries());
                    let by_name: BTreeMap<_, _> =
                        both.map(|entry| (&entry.key, entry.clone())).collect();
                    old.value = Node::map(entry.value.location, by_name.into_values());
                }
                // Keep an invalid default, so that it is reported.
                Some(old) if !old.value.is_map() && !old.value.is_null() => {}
                Some(old) => *old = entry.clone(),
                None => merged.push(entry.clone()),
            }
        }
        Node::map(task.location, merged)
    }

    /// Merged keys keep every layer, since a placeholder may yet turn into a map.
    fn set<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry>) {
        for entry in entries {
            self.0.retain(|old| old.key != entry.key || MERGED_KEYS.contains(&&*old.key));
            self.0.push(entry.clone());
        }
    }
}
