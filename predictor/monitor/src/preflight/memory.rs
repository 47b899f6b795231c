//! How things were when they were first seen, and since when each finding has held. It is stored,
//! so that a change made while the service was down is noticed too.

use std::collections::{BTreeMap, HashSet};

use landfall_predictor::risk::Cause;
use landfall_project::Project;
use landfall_scheduler::time::{Millis, Moment};
use serde::{Deserialize, Serialize};

use super::Finding;

/// A change is compared with for this long, which gives even a monthly task its turn.
pub const REMEMBERED: Millis = Millis::days(35);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub connections: BTreeMap<String, Known>,
    /// When each finding was first made.
    since: BTreeMap<String, Moment>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Known {
    /// Its URL and where its password is kept. Never the password.
    settings: String,
    pub changed_at: Option<Moment>,
    /// This node, or an earlier leader, has logged in with these settings.
    pub was_reached: bool,
    pub tables: BTreeMap<String, Table>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// Types by name.
    pub columns: BTreeMap<String, String>,
    /// Since when it has lacked one of those, or had it as another type.
    pub differs_since: Option<Moment>,
}

impl Memory {
    /// Notes the connections that have changed, and forgets what the project no longer has.
    pub fn follow(&mut self, project: &Project, now: Moment) {
        self.connections.retain(|name, _| project.connections.contains_key(name));
        let tasks = project.details.values().flat_map(|it| it.tasks.values());
        let used = tasks.flat_map(|task| &task.uses.connections);
        let tables: HashSet<_> =
            used.flat_map(|it| it.tables.iter().map(|table| (&it.name, &table.name))).collect();
        for (name, connection) in &project.connections {
            let settings = format!("{} {:?}", connection.url, connection.password);
            let first = || Known { settings: settings.clone(), ..Known::default() };
            let known = self.connections.entry(name.clone()).or_insert_with(first);
            if known.settings != settings {
                (known.settings, known.changed_at, known.was_reached) =
                    (settings, Some(now), false);
            }
            known.changed_at.take_if(|at| now - *at > REMEMBERED);
            known.tables.retain(|table, _| tables.contains(&(name, table)));
        }
    }

    /// Gives each finding the time at which it was first made.
    pub fn date(&mut self, findings: &mut [Finding], now: Moment) {
        let earlier = std::mem::take(&mut self.since);
        for finding in findings {
            let key = format!("{}: {}", finding.root, finding.evidence);
            let connection =
                finding.root.strip_prefix("connection:").and_then(|it| self.connections.get(it));
            let changed_at = connection
                .and_then(|it| it.changed_at)
                .filter(|_| finding.cause == Cause::SettingsChanged);
            finding.since = changed_at.or(earlier.get(&key).copied()).unwrap_or(now);
            self.since.insert(key, finding.since);
        }
    }
}
