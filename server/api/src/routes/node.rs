//! A node's health, metrics and OpenAPI document.

use std::collections::BTreeMap;

use axum::Extension;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use landfall_engine::{LoopState, now};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::Api;
use crate::access::RequiredRole;
use crate::error::{ApiError, Result};
use crate::extract::Json;
use crate::openapi::Document;
use crate::route::Route;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(RequiredRole::Nothing, routes!(get_health)),
        Route::new(RequiredRole::Viewer, routes!(get_metrics)),
        Route::new(RequiredRole::Viewer, routes!(get_openapi)),
    ]
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Health {
    /// `ok`, or `degraded` while a background loop does not run steadily.
    pub status: String,
    /// Each loop's state: `running`, `restarting` or `failing`.
    pub loops: BTreeMap<String, String>,
}

/// Whether this node is making progress
#[utoipa::path(get, path = "/healthz", tag = "node",
    responses((status = OK, description = "It is", body = Health)))]
async fn get_health(State(api): State<Api>) -> Result<Json<Health>> {
    if api.engine().problem(now()).is_some() {
        // The cause may name files and hosts, and this route needs no token.
        return Err(ApiError::unavailable("no progress; `landfall status` gives the cause"));
    }
    let loops = api.engine().supervisor().loops();
    let is_ok = loops.values().all(|health| health.state() == LoopState::Running);
    let loops = loops.into_iter().map(|(name, health)| (name, health.state().word().to_owned()));
    let status = if is_ok { "ok" } else { "degraded" }.to_owned();
    Ok(Json(Health { status, loops: loops.collect() }))
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "node",
    responses((status = OK, description = "Prometheus's text format", body = String)))]
async fn get_metrics(State(api): State<Api>) -> Result<impl IntoResponse> {
    let families = crate::metrics::gather(&api).await;
    let text = prometheus::TextEncoder.encode_to_string(&families);
    let kind = "text/plain; version=0.0.4; charset=utf-8";
    Ok(([(CONTENT_TYPE, kind)], text.map_err(ApiError::internal)?))
}

/// This document
#[utoipa::path(get, path = "/api/v1/openapi.json", tag = "node",
    responses((status = OK, description = "OpenAPI 3.1", body = Object)))]
async fn get_openapi(Extension(document): Extension<Document>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], document.0)
}
