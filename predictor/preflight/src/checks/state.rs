//! Each connection's baseline, and when each finding was first seen. The state is stored, so that
//! changes made while the service was down are detected too.

use std::collections::{BTreeMap, HashSet};

use landfall_live::Finding;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::risk::Cause;
use landfall_project::Project;
use serde::{Deserialize, Serialize};

/// A baseline is kept for this long after a change, so that even a monthly task runs once.
pub const BASELINE_RETENTION: Millis = Millis::days(35);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PreflightState {
    pub connections: BTreeMap<String, ConnectionBaseline>,
    /// When each finding was first seen.
    since: BTreeMap<String, Moment>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ConnectionBaseline {
    /// The URL and the password's source. Never the password itself.
    settings: String,
    pub changed_at: Option<Moment>,
    /// This node, or an earlier leader, has logged in with these settings.
    pub was_reached: bool,
    pub tables: BTreeMap<String, Table>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// Column types by name.
    pub columns: BTreeMap<String, String>,
    /// When a column was first seen missing or retyped.
    pub differs_since: Option<Moment>,
}

impl PreflightState {
    /// Records changed connection settings, and drops connections and tables no longer in use.
    pub fn sync_project(&mut self, project: &Project, now: Moment) {
        self.connections.retain(|name, _| project.connections.contains_key(name));
        let tasks = project.details.values().flat_map(|workflow| workflow.tasks.values());
        let used = tasks.flat_map(|task| &task.uses.connections);
        let tables: HashSet<_> = used
            .flat_map(|connection| {
                connection.tables.iter().map(|table| (&connection.name, &table.name))
            })
            .collect();
        for (name, connection) in &project.connections {
            let settings = format!("{} {:?}", connection.url, connection.password);
            let first = || ConnectionBaseline {
                settings: settings.clone(),
                ..ConnectionBaseline::default()
            };
            let baseline = self.connections.entry(name.clone()).or_insert_with(first);
            if baseline.settings != settings {
                (baseline.settings, baseline.changed_at, baseline.was_reached) =
                    (settings, Some(now), false);
            }
            baseline.changed_at.take_if(|at| now - *at > BASELINE_RETENTION);
            baseline.tables.retain(|table, _| tables.contains(&(name, table)));
        }
    }

    /// Sets each finding's `since` to when its key was first seen.
    pub fn with_first_seen(
        &mut self,
        findings: impl Iterator<Item = (String, Finding)>,
        now: Moment,
    ) -> Vec<Finding> {
        let earlier = std::mem::take(&mut self.since);
        let dated = findings.map(|(key, finding)| {
            let name = finding.root.strip_prefix("connection:");
            let changed_at = name.and_then(|name| self.connections.get(name)?.changed_at);
            let changed_at = changed_at.filter(|_| finding.cause == Cause::SettingsChanged);
            let since = changed_at.or(earlier.get(&key).copied()).unwrap_or(now);
            self.since.insert(key, since);
            Finding { since, ..finding }
        });
        dated.collect()
    }
}
