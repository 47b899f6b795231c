//! Reads a workflow's `on`.

use std::collections::BTreeSet;

use landfall_connections::SecretSource;
use landfall_model::state::RunState;
use landfall_model::table::Table;
use landfall_model::time::Millis;
use landfall_scheduler::subscription::{Gather, Subscription};

use super::shared::SharedConfig;
use crate::report::Reporter;
use crate::spec::subscription::{On, OnGather, RunEnd};
use crate::yaml::{Node, decode};

const SOURCES: [&str; 4] = ["table", "workflow", "file", "webhook"];
const DEFAULT_STABLE_FOR: Millis = Millis::seconds(10);
const DEFAULT_QUIET_PERIODS: i64 = 10;

/// The parts of an `on` that its [`Subscription`] does not hold.
pub(super) struct SubscriptionDraft {
    pub node: Node,
    pub webhook_secret: Option<SecretSource>,
    pub backfills: Option<bool>,
}

pub(super) fn read(
    head: &Node,
    shared: &SharedConfig,
    report: &Reporter,
) -> Option<(Box<Subscription>, SubscriptionDraft)> {
    let node = &head.entry("on")?.value;
    let keys: On = decode(node, "on", report)?;
    let location = |key| node.location_of(&[key]);
    // A misspelt key has been reported, and read as the intended one.
    let is_empty = keys.table.is_empty()
        && keys.workflow.is_empty()
        && keys.file.is_empty()
        && keys.webhook.is_none();
    let is_given = |key: &&str| node.get(key).is_some_and(|value| !value.items().is_empty());
    if is_empty && !SOURCES.iter().any(is_given) {
        let hint = "give it a `table`, a `workflow`, a `file` or a `webhook`";
        report.error(head.location_of(&["on"]), "`on` names no event", hint);
    }
    for (key, needed) in [("connection", "table"), ("ends", "workflow"), ("stable_for", "file")] {
        if node.get(key).is_some() && node.get(needed).is_none() {
            let message = format!("`{key}` needs a `{needed}`");
            report.error(location(key), message, "add one, or remove this");
        }
    }
    if let Some(name) = &keys.connection {
        shared.find("connection", &shared.connections, (name, location("connection")), report);
    }
    for path in &keys.file {
        if let Some(hint) = path_hint(path) {
            report.error(location("file"), "this is not a path of files", hint);
        }
    }
    let gather = keys.gather.map(|OnGather { quiet, at_most }| Gather {
        quiet: quiet.0,
        at_most: at_most.map_or(Millis(quiet.0.0 * DEFAULT_QUIET_PERIODS), |most| most.0),
    });
    if gather.is_some_and(|gather| gather.at_most < gather.quiet) {
        let hint = "it is the longest that the first event of a burst waits";
        report.error(location("gather"), "`at_most` is shorter than `quiet`", hint);
    }
    let ends = keys.ends.iter().map(|end| match end {
        RunEnd::Success => RunState::Success,
        RunEnd::Failed => RunState::Failed,
        RunEnd::Cancelled => RunState::Cancelled,
    });
    let table = |name: &str| Table { connection: keys.connection.clone(), ..Table::named(name) };
    let subscription = Subscription {
        tables: distinct(keys.table.iter().map(|name| table(&name.0))),
        workflows: distinct(keys.workflow.into_iter().map(|name| name.0)),
        ends: distinct(ends.chain(keys.ends.is_empty().then_some(RunState::Success))),
        files: distinct(keys.file),
        stable_for: keys.stable_for.map_or(DEFAULT_STABLE_FOR, |delay| delay.0),
        has_webhook: keys.webhook.is_some(),
        gather,
        ..Subscription::default()
    };
    let webhook_secret = keys.webhook.map(|webhook| webhook.secret);
    let draft = SubscriptionDraft { node: node.clone(), webhook_secret, backfills: keys.backfills };
    Some((Box::new(subscription), draft))
}

fn path_hint(path: &str) -> Option<&'static str> {
    if path.contains("{{") {
        Some("it is not a template; write `*` for the part that changes")
    } else if path.contains("://") {
        Some("only the scheduler's own file system is watched; for a store, use a `wait` task")
    } else if path.trim().is_empty() || path.ends_with('/') || path.contains('\0') {
        Some("name a file, or the files of a folder as in `/data/in/*.csv`")
    } else if path.starts_with('~') || path.contains(['{', '[']) {
        Some(
            "the wildcards are `*`, `?` and `**`; list several paths, and write the home folder out",
        )
    } else {
        None
    }
}

fn distinct<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    BTreeSet::from_iter(items).into_iter().collect()
}
