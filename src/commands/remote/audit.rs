//! `landfall audit`: who asked for what.

use clap::Args;
use jiff::tz::TimeZone;
use landfall_app::use_cases::audit::{AuditEntry, AuditQuery};
use landfall_engine::now;
use serde_json::{Map, Value, json};

use crate::client::Remote;
use crate::client::output::{Limit, optional, time};
use crate::failure::Failure;
use crate::time_arguments::{duration, moment};

#[derive(Args)]
pub struct Arguments {
    /// Only this user's requests, or `token:NAME` for a service
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Only this action, such as trigger_run
    #[arg(long)]
    action: Option<String>,
    /// Part of an actor, an action or a path, in any case
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// A time (local unless it has an offset), or a duration before now, such as 2h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only refused requests
    #[arg(long)]
    refused: bool,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let Arguments { actor, action, search, since, refused, limit, remote } = arguments;
    let since = since.map(|text| match duration(&text) {
        Ok(length) => Ok(now() - length),
        Err(_) => moment("--since", &text, &TimeZone::system()),
    });
    let since = since.transpose()?.map(|since| since.rfc3339(&TimeZone::UTC));
    let query = AuditQuery { actor, action, search, since, refused: refused.then_some(true) };
    let entries = remote.connect()?.list(&["audit"], &query, Some(limit.limit))?;
    let header = ["TIME", "ACTOR", "TOKEN", "ADDRESS", "ACTION", "PATH", "STATUS", "DETAIL"];
    remote.format.list(&entries, header, |entry: &AuditEntry| {
        [
            time(&entry.at),
            optional(&entry.actor),
            optional(&entry.token),
            entry.address.clone(),
            entry.action.clone(),
            entry.path.trim_start_matches("/api/v1").to_owned(),
            optional(&entry.status),
            optional(&entry.detail.clone().or(entry.request.as_deref().map(abridged))),
        ]
    })
}

/// Returns a request's body without its empty and default values.
fn abridged(request: &str) -> String {
    let Ok(mut body) = serde_json::from_str::<Map<String, Value>>(request) else {
        return request.to_owned();
    };
    let empty = [Value::Null, json!(false), json!([]), json!({})];
    body.retain(|_, value| !empty.contains(value));
    Value::Object(body).to_string()
}
