//! The routes, grouped by subject. Each names the use case that it calls.

mod access;
mod alerts;
mod forecast;
mod node;
mod releases;
mod runs;
mod tables;
mod workflows;

use crate::route::Route;

/// If two types share a name in the OpenAPI document, the later group's type is described.
const GROUPS: &[fn() -> Vec<Route>] = &[
    access::routes,
    alerts::routes,
    node::routes,
    releases::routes,
    runs::routes,
    tables::routes,
    workflows::routes,
    forecast::routes,
];

pub(crate) fn all() -> impl Iterator<Item = Route> {
    GROUPS.iter().flat_map(|routes| routes())
}
