//! Reads `landfall.yaml`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use landfall_connections::{Connection, Endpoint};
use landfall_scheduler::calendar::WorkCalendar;
use landfall_spec::Action;

use super::defaults::Defaults;
use super::files::{self, FileSource};
use super::shared::SharedConfig;
use crate::report::{FileId, Location, Reporter};
use crate::spec::project::{Calendar, ProjectFile};
use crate::spec::values::Days;
use crate::yaml::{Node, Scope, Vars, decode, keys_of, parse, quoted};
use crate::{Owner, Settings};

impl SharedConfig {
    pub fn read(files: &dyn FileSource, report: &Reporter) -> Self {
        let file = FileId::SETTINGS;
        let written = files::definition(files, file, report)
            .and_then(|bytes| parse(&bytes, file, report))
            .and_then(|root| root.with_keys(keys_of::<ProjectFile>(), "landfall.yaml", report));
        let vars = Vars::of(written.as_ref(), report);
        let defaults = Defaults::default().overridden_by(written.as_ref(), report);
        let tree = written.map(|written| {
            let settings = written.only(|key| !matches!(key, "vars" | "defaults"));
            Scope::new(&vars, &vars, report).fill(&settings)
        });
        let keys = tree.as_ref().and_then(|tree| decode(tree, "landfall.yaml", report));
        let tree = tree.filter(|_| keys.is_some());
        let mut keys: ProjectFile = keys.unwrap_or_default();
        let alerting = tree.as_ref().map(|tree| super::alerting::read(&keys, tree, files, report));
        let shared_resources =
            tree.as_ref().map(|tree| super::shared_resources::read(&keys, tree, report));
        if let Some(tree) = &tree {
            check_connections(&mut keys.connections, keys.test_connections, tree, report);
            tree.get("monitoring").inspect(|node| keys.monitoring.check(node, report));
            if let Some(queues) = tree.get("default_queues").filter(|node| node.is_map()) {
                queues.with_keys(Action::KEYS, "`default_queues`", report);
            }
        }
        let sources = tree.as_ref().map(|tree| super::observed::read(keys.sources, tree, report));
        let table_slas =
            tree.as_ref().map(|tree| super::table_slas::read(keys.tables, tree, report));
        let openlineage = (tree.as_ref().zip(keys.openlineage))
            .map(|(tree, keys)| super::observed::lineage_backend(keys, tree, report));
        let owners =
            keys.owners.into_iter().map(|(name, owner)| (name, Owner { run_as: owner.run_as }));
        let calendars = keys.calendars.into_iter().map(|(name, calendar)| {
            let location =
                tree.as_ref().map_or(file.whole(), |root| root.location_of(&["calendars", &name]));
            (name.clone(), Arc::new(work_calendar(name, calendar, location, report)))
        });
        let calendars: BTreeMap<_, _> = calendars.collect();
        let is_unset = |tree: &Node| tree.get("timezone").is_none();
        let shared = Self {
            knows_timezone: keys.timezone.is_some() || tree.as_ref().is_some_and(is_unset),
            timezone: keys.timezone.map_or(TimeZone::UTC, |zone| zone.0),
            prioritize: keys.prioritize,
            pools: keys.pools.into_iter().map(|(name, slots)| (name, slots.0 as u32)).collect(),
            default_queues: keys
                .default_queues
                .into_iter()
                .map(|(kind, queue)| (kind, queue.0))
                .collect(),
            connections: keys.connections,
            settings: Settings {
                owners: owners.collect(),
                retention: keys.retention,
                limits: keys.limits,
                alerting: Arc::new(alerting.unwrap_or_default()),
                calendars: calendars.values().cloned().collect(),
                shared_resources: shared_resources.unwrap_or_default(),
                table_slas: table_slas.unwrap_or_default(),
                monitoring: keys.monitoring,
                sources: sources.unwrap_or_default(),
                openlineage,
            },
            calendars,
            vars,
            defaults,
            tree,
        };
        shared.defaults.check_pools(&shared, report);
        shared
    }
}

fn check_connections(
    connections: &mut BTreeMap<String, Connection>,
    replacements: BTreeMap<String, Endpoint>,
    tree: &Node,
    report: &Reporter,
) {
    let declared = tree.get("connections");
    for (name, endpoint) in replacements {
        let location = tree.location_of(&["test_connections", &name]);
        match connections.get_mut(&name) {
            Some(Connection { test: test @ None, .. }) => *test = Some(endpoint),
            Some(_) => {
                report.error(location, "this connection has its own `test`", "keep one of them")
            }
            None if declared.is_some_and(|declared| declared.entry(&name).is_some()) => {}
            None => {
                let names = connections.keys().map(String::as_str);
                let hint = report.suggest(&name, names, "declare it under `connections`");
                report.error(
                    location,
                    format!("no connection named {} to replace", quoted(&name)),
                    hint,
                );
            }
        }
    }
    for (name, connection) in connections.iter() {
        for problem in connection.validate(connections) {
            let replacement = tree.get("test_connections").and_then(|all| all.get(name));
            let location = match (problem.key.split_first(), replacement) {
                (Some((first, rest)), Some(node)) if first == "test" => node.location_of(rest),
                _ => tree.location_of(
                    &[&["connections".to_owned(), name.clone()], &*problem.key].concat(),
                ),
            };
            report.error(location, problem.message, problem.hint.unwrap_or_default());
        }
    }
}

fn work_calendar(
    name: String,
    keys: Calendar,
    location: Location,
    report: &Reporter,
) -> WorkCalendar {
    let dates = |ranges: Vec<Days>| -> BTreeSet<Date> {
        let days = |Days(range): Days| {
            let next = |day: &Date| day.tomorrow().ok();
            std::iter::successors(Some(*range.start()), next)
                .take_while(move |date| range.contains(date))
        };
        ranges.into_iter().flat_map(days).collect()
    };
    let mut calendar = WorkCalendar::named(name);
    calendar.holidays = dates(keys.holidays);
    calendar.make_up_days = dates(keys.make_up_days);
    if let Some(weekend) = keys.weekend {
        calendar.weekend = weekend.into_iter().map(|day| day.0).collect();
    }
    if let Some(day) = calendar.holidays.intersection(&calendar.make_up_days).next() {
        report.error(
            location,
            format!("{day} is both a holiday and a make-up day"),
            "keep one of them",
        );
    }
    calendar
}
