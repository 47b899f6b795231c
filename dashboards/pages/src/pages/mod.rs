//! The pages, a subject to a file.

pub mod access;
mod accuracy;
mod alerts;
mod capacity;
mod editor;
mod instance;
mod releases;
mod runs;
mod sla;
mod task;
mod tonight;
mod workflows;

use crate::parts::{operations, simulations};
use crate::site::{Route, fragment, page, preview};

pub fn routes() -> Vec<(&'static str, Route)> {
    vec![
        ("/", page(tonight::show)),
        ("/slas", page(tonight::outcomes)),
        ("/slas/{workflow}/{task}", page(sla::show)),
        ("/workflows", page(workflows::list)),
        ("/workflows/{workflow}", page(workflows::show)),
        ("/workflows/{workflow}/tasks/{task}", page(task::show)),
        ("/runs", page(runs::list)),
        ("/runs/{id}", page(runs::show)),
        ("/runs/{id}/tasks/{task}", page(instance::show)),
        ("/backfills", page(runs::backfills)),
        ("/edit", page(editor::show)),
        ("/releases", page(releases::list)),
        ("/releases/{id}", page(releases::show)),
        ("/alerts", page(alerts::list)),
        ("/alerts/silences", page(alerts::silences)),
        ("/alerts/deliveries", page(alerts::deliveries)),
        ("/capacity", page(capacity::show)),
        ("/accuracy", page(accuracy::show)),
        ("/access/tokens", page(access::tokens)),
        ("/access/users", page(access::users)),
        ("/access/audit", page(access::audit)),
        ("/fragments/tests/{id}", fragment(instance::test_run)),
        ("/fragments/releases/{id}", fragment(releases::changes)),
        ("/fragments/explanation/{workflow}/{task}", fragment(simulations::explain)),
        ("/fragments/estimate/{workflow}/{task}", fragment(simulations::estimate)),
        ("/previews/explanation/{workflow}/{task}", preview(simulations::explain)),
        ("/previews/what-if/{workflow}/{task}", preview(simulations::what_if)),
        ("/previews/releases/{id}", preview(simulations::effect_of_release)),
        ("/previews/draft/effect", preview(simulations::effect_of_draft)),
        ("/previews/clear", preview(operations::preview_clear)),
        ("/previews/backfill/{workflow}", preview(operations::preview_backfill)),
        ("/previews/draft", preview(editor::check)),
    ]
}
