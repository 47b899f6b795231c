//! The configuration that all workflows share.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::tz::TimeZone;
use landfall_connections::Connection;
use landfall_scheduler::calendar::WorkCalendar;
use landfall_scheduler::workflow::Prioritize;

use super::defaults::Defaults;
use crate::Settings;
use crate::report::{Location, Reporter};
use crate::yaml::{Node, Vars};

pub(super) struct SharedConfig {
    pub timezone: TimeZone,
    pub prioritize: Prioritize,
    pub pools: BTreeMap<String, u32>,
    /// By task type.
    pub default_queues: BTreeMap<String, String>,
    pub connections: BTreeMap<String, Connection>,
    pub calendars: BTreeMap<String, Arc<WorkCalendar>>,
    pub settings: Settings,
    pub vars: Vars,
    pub defaults: Defaults,
    /// If false, deadlines cannot be compared with ticks.
    pub knows_timezone: bool,
    /// `None` if the file could not be read.
    pub tree: Option<Node>,
}

impl SharedConfig {
    /// Whether `name` may be declared under `section` with an error, which has been reported.
    pub fn has_reported_error(&self, section: &str, name: &str) -> bool {
        let Some(tree) = &self.tree else { return true };
        let is_read = match section {
            "pools" => self.pools.contains_key(name),
            "calendars" => self.calendars.contains_key(name),
            _ => self.connections.contains_key(name),
        };
        !is_read
            && tree.get(section).is_some_and(|node| !node.is_map() || node.entry(name).is_some())
    }

    /// Whether a source declares the workflow.
    pub fn observes(&self, workflow: &str) -> bool {
        self.settings.sources.values().any(|source| source.workflows.contains_key(workflow))
    }

    /// Looks up a pool, a calendar or a connection. Reports an unknown name, unless an earlier error explains it.
    pub fn find<'a, T>(
        &self,
        kind: &str,
        known: &'a BTreeMap<String, T>,
        (name, location): (&str, Location),
        report: &Reporter,
    ) -> Option<&'a T> {
        let found = known.get(name);
        if found.is_none() && !self.has_reported_error(&format!("{kind}s"), name) {
            let declare = format!("declare it under `{kind}s` in landfall.yaml");
            let hint = report.suggest(name, known.keys().map(String::as_str), &declare);
            report.error(location, format!("no {kind} named `{name}`"), hint);
        }
        found
    }

    /// Warns about an unknown owner, whose tasks would run as the service's user.
    pub fn check_owner(&self, owner: &str, location: Location, report: &Reporter) {
        let owners = &self.settings.owners;
        if !owners.is_empty() && !owners.contains_key(owner) {
            let hint = report.suggest(owner, owners.keys().map(String::as_str), "add it there");
            report.warn(
                location,
                format!("`{owner}` is not among the `owners` in landfall.yaml"),
                hint,
            );
        }
    }
}
