//! Reads `sources`, the other schedulers, and `openlineage`, the server that observes Landfall.

use std::collections::BTreeMap;

use landfall_model::table::{Lineage, Table};
use landfall_model::time::Millis;

use super::task::read_sla;
use crate::report::Reporter;
use crate::spec::source::{AirflowKeys, ObservedWorkflowKeys, OpenLineageKeys, SourceKeys};
use crate::spec::values::parse_name;
use crate::yaml::Node;
use crate::{
    Airflow, AirflowLogin, LineageBackend, OPENLINEAGE, ObservedSource, ObservedTask,
    ObservedWorkflow,
};

pub(super) fn read(
    keys: BTreeMap<String, SourceKeys>,
    tree: &Node,
    report: &Reporter,
) -> BTreeMap<String, ObservedSource> {
    let sources = keys.into_iter().map(|(name, keys)| {
        let node = descend(tree, &["sources", &name]);
        check_name(&name, node, report);
        let default = match keys.airflow {
            Some(_) => Millis::minutes(5),
            None if name == OPENLINEAGE => ObservedSource::openlineage().stale_after,
            None => Millis::hours(1),
        };
        let stale_after = keys.stale_after.map_or(default, |span| span.0);
        let airflow = keys
            .airflow
            .map(|airflow_keys| airflow(airflow_keys, descend(node, &["airflow"]), report));
        if airflow.as_ref().is_some_and(|airflow| airflow.poll >= stale_after) {
            let location = node.location_of(&["airflow", "poll"]);
            report.error(
                location,
                "it would go stale between polls",
                "make `stale_after` longer than `poll`",
            );
        }
        let workflows = keys.workflows.into_iter().map(|(name, keys)| {
            let node = descend(node, &["workflows", &name]);
            check_name(&name, node, report);
            (name, workflow(keys, node, report))
        });
        (name, ObservedSource { airflow, stale_after, workflows: workflows.collect() })
    });
    sources.collect()
}

pub(super) fn lineage_backend(
    keys: OpenLineageKeys,
    tree: &Node,
    report: &Reporter,
) -> LineageBackend {
    let (mut url, location) =
        (keys.url.trim().to_owned(), tree.location_of(&["openlineage", "url"]));
    let address = url.strip_prefix("http://").or(url.strip_prefix("https://")).unwrap_or_default();
    let (host, path) = address.split_once('/').unwrap_or((address, ""));
    if host.contains('@') {
        report.error(location, "the URL holds a login", "give a token as `api_key`");
    } else if host.is_empty() || host.contains(['?', '#']) || address.contains(' ') {
        report.error(
            location,
            "this is not an HTTP address",
            "write it like `http://marquez:5000`",
        );
    } else if path.is_empty() {
        url = format!("{}/api/v1/lineage", url.trim_end_matches('/'));
    }
    let namespace = keys.namespace.unwrap_or_else(|| "landfall".to_owned());
    LineageBackend { url, api_key: keys.api_key, namespace }
}

fn airflow(keys: AirflowKeys, node: &Node, report: &Reporter) -> Airflow {
    let url = keys.url.trim().trim_end_matches('/');
    let url = ["/api/v1", "/api/v2", "/home"]
        .iter()
        .find_map(|suffix| url.strip_suffix(suffix))
        .unwrap_or(url);
    let location = node.location_of(&["url"]);
    match url.strip_prefix("http://").or(url.strip_prefix("https://")) {
        Some(rest) if rest.contains('@') => {
            report.error(location, "the URL holds a login", "move it to `user` and `password`");
        }
        Some(rest) if !rest.contains([' ', '?', '#']) => {}
        _ => report.error(
            location,
            "this is not Airflow's address",
            "write it like `http://airflow:8080`",
        ),
    }
    let is_written = |key| node.get(key).is_some();
    let login = match (keys.user, keys.password, keys.token, keys.cookie) {
        (Some(user), Some(password), None, None) => AirflowLogin::Password { user, password },
        (None, None, Some(token), None) => AirflowLogin::Token(token),
        (None, None, None, Some(cookie)) => AirflowLogin::Cookie(cookie),
        _ => AirflowLogin::None,
    };
    let logins = ["user", "token", "cookie"].into_iter().filter(|&key| is_written(key)).count();
    if is_written("user") != is_written("password") || logins > 1 {
        let message = "a login is either `user` with `password`, or `token`, or `cookie`";
        report.error(node.location, message, "write a secret as `{env: NAME}` or `{file: PATH}`");
    }
    Airflow {
        url: url.to_owned(),
        login,
        poll: keys.poll.map_or(Millis::seconds(10), |span| span.0).max(Millis::seconds(1)),
        history: keys.history.map_or(30, |count| count.0 as u32),
        parallelism: keys.parallelism.map_or(32, |slots| slots.0 as u32),
        dags: keys.dags,
    }
}

fn workflow(keys: ObservedWorkflowKeys, node: &Node, report: &Reporter) -> ObservedWorkflow {
    let tasks = keys.tasks.into_iter().map(|(name, keys)| {
        let sla =
            keys.sla.and_then(|sla| read_sla(sla, descend(node, &["tasks", &name, "sla"]), report));
        let tables = |names: Vec<String>| names.into_iter().map(|name| Table::named(&name));
        let lineage = Lineage::new(tables(keys.reads), tables(keys.writes));
        (name, ObservedTask { owner: keys.owner.map(|name| name.0), sla, lineage })
    });
    ObservedWorkflow {
        tasks: tasks.collect(),
        owner: keys.owner.map(|name| name.0),
        schedule: keys.schedule.map(|cron| cron.0),
        timezone: keys.timezone.map(|zone| zone.0),
    }
}

fn check_name(name: &str, node: &Node, report: &Reporter) {
    if let Err(bad) = parse_name(name) {
        report.error(node.location, bad.message, bad.hint);
    }
}

/// Returns the node at a path, or else its deepest existing ancestor.
fn descend<'a>(node: &'a Node, path: &[&str]) -> &'a Node {
    path.iter().fold(node, |node, key| node.entry(key).map_or(node, |entry| &entry.value))
}
