//! The routes, a group to a file, each with the types that it sends and receives.
//!
//! A new group is a file with a `routes` function, named in `GROUPS`.

mod alert_links;
pub mod alerts;
pub mod attempts;
pub mod audit;
pub mod backfills;
pub mod clear;
pub mod dates;
pub mod deliveries;
pub mod diffs;
pub mod drafts;
mod folder;
pub mod forecast;
pub mod hooks;
pub mod instances;
pub mod logs;
pub mod node;
pub mod outcomes;
pub mod questions;
pub mod releases;
pub mod risks;
pub mod runs;
pub mod sessions;
pub mod silences;
pub mod sources;
pub mod status;
pub mod test_runs;
pub mod tokens;
pub mod users;
pub mod workers;
pub mod workflows;

use landfall_engine::Reply;

use crate::error::ApiError;
use crate::route::Route;

const GROUPS: &[fn() -> Vec<Route>] = &[
    alert_links::routes,
    alerts::routes,
    attempts::routes,
    audit::routes,
    backfills::routes,
    clear::routes,
    dates::routes,
    deliveries::routes,
    diffs::routes,
    drafts::routes,
    forecast::routes,
    hooks::routes,
    instances::routes,
    logs::routes,
    node::routes,
    outcomes::routes,
    questions::routes,
    releases::routes,
    risks::routes,
    runs::routes,
    sessions::routes,
    silences::routes,
    sources::routes,
    status::routes,
    test_runs::routes,
    tokens::routes,
    users::routes,
    workers::routes,
    workflows::routes,
];

pub(crate) fn all() -> impl Iterator<Item = Route> {
    GROUPS.iter().flat_map(|routes| routes())
}

/// For a reply of another kind than its command has.
fn unexpected(reply: Reply) -> ApiError {
    ApiError::internal(format!("the leader gave an unexpected reply: {reply:?}"))
}
