//! The pages, one subject per file, and their router.

mod access;
mod accuracy;
mod alerts;
mod capacity;
mod draft;
mod editor;
mod incidents;
mod instance;
mod login;
mod releases;
mod review;
mod runs;
mod sla;
mod table;
mod tables;
mod task;
mod tonight;
mod workflows;

use axum::Router;
use axum::extract::State;
use axum::http::Uri;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use landfall_app::App;

use crate::language::in_visitors_language;
use crate::parts::{previews, retrospective, simulations};
use crate::responses::{fragment, html, page, preview, serve_asset, unknown_page};

/// Requests for other paths go to `api`. It needs a runtime with several threads.
pub fn router(app: &App, api: Router) -> Router {
    Router::new()
        .route("/", page(tonight::show))
        .route("/slas", page(tonight::outcomes))
        .route("/slas/{workflow}/{task}", page(sla::show))
        .route("/tables", page(tables::list))
        .route("/tables/{table}", page(table::show))
        .route("/workflows", page(workflows::list))
        .route("/workflows/{workflow}", page(workflows::show))
        .route("/workflows/{workflow}/tasks/{task}", page(task::show))
        .route("/runs", page(runs::list))
        .route("/runs/{id}", page(runs::show))
        .route("/runs/{id}/tasks/{task}", page(instance::show))
        .route("/backfills", page(runs::backfills))
        .route("/edit", page(editor::show))
        .route("/releases", page(releases::list))
        .route("/releases/{id}", page(releases::show))
        .route("/alerts", page(alerts::list))
        .route("/alerts/silences", page(alerts::silences))
        .route("/alerts/deliveries", page(alerts::deliveries))
        .route("/incidents", page(incidents::list))
        .route("/incidents/{id}", page(incidents::show))
        .route("/capacity", page(capacity::show))
        .route("/review", page(review::show))
        .route("/accuracy", page(accuracy::show))
        .route("/access/tokens", page(access::tokens))
        .route("/access/users", page(access::users))
        .route("/access/audit", page(access::audit))
        .route("/fragments/tests/{id}", fragment(draft::test_run))
        .route("/fragments/releases/{id}", fragment(releases::changes))
        .route("/fragments/explanation/{workflow}/{task}", fragment(simulations::explain))
        .route("/fragments/review", fragment(review::answers))
        .route("/fragments/retrospective/{workflow}/{task}", fragment(retrospective::explain))
        .route("/fragments/estimate/{workflow}/{task}", fragment(simulations::estimate))
        .route("/previews/explanation/{workflow}/{task}", preview(simulations::explain))
        .route("/previews/what-if/{workflow}/{task}", preview(simulations::preview_what_if))
        .route("/previews/releases/{id}", preview(simulations::effect_of_release))
        .route("/previews/draft/effect", preview(simulations::effect_of_draft))
        .route("/previews/clear", preview(previews::preview_clear))
        .route("/previews/backfill/{workflow}", preview(previews::preview_backfill))
        .route("/previews/trigger/{workflow}", preview(previews::preview_trigger))
        .route("/previews/resume/{workflow}", preview(previews::preview_resume))
        .route("/previews/rollback/{id}", preview(previews::preview_rollback))
        .route("/previews/draft", preview(draft::check))
        .route("/login", get(|State(app), uri: Uri| async move { html(login::show(&app, &uri)) }))
        .route("/assets/{version}/{name}", get(serve_asset))
        .fallback_service(api.layer(from_fn_with_state(app.clone(), unknown_page)))
        .layer(from_fn_with_state(app.clone(), in_visitors_language))
        .with_state(app.clone())
}
