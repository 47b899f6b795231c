//! Routes for this node's state, for workers and for other schedulers.

use std::sync::Arc;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use landfall_app::access::policy::Viewer;
use landfall_app::records::{Push, Pushed};
use landfall_app::use_cases::node::{self, Health};
use landfall_app::use_cases::sources::{self, Source};
use landfall_app::use_cases::status::{self, Status};
use landfall_app::use_cases::workers::{self, Worker};
use landfall_app::{AppError, Call, Page, Paging, Result};

use crate::incoming::{Incoming, MAX_EVENT_BYTES};
use crate::metrics::{Metrics, gather};
use crate::openapi::Document;
use crate::route::routes;

const MAX_PUSH_BYTES: usize = 16 << 20;

routes! {
    tag "node" {
        /// Whether this node is making progress
        get "/healthz" => node::get_health -> OK "The node is healthy": Health;

        /// Metrics for Prometheus
        get "/metrics" => self::get_metrics, read(extension), reply(metrics_text)
            -> OK "Prometheus's text format": String;

        /// This document
        get "/api/v1/openapi.json" => self::get_openapi, read(extension), reply(openapi_json)
            -> OK "OpenAPI 3.1": Object;

        /// The state of the service
        get "/api/v1/status" => status::get_status -> OK "The status": Status;
    }
    tag "workers" {
        /// List workers
        get "/api/v1/workers" => workers::list_workers, page(Paging) -> OK "By name": Page<Worker>;

        /// Show a worker
        get "/api/v1/workers/{name}" => workers::get_worker, path("name" = String)
            -> OK "The worker": Worker;

        /// Stop assigning attempts to a worker, even after it restarts
        post "/api/v1/workers/{name}/drain" => workers::drain_worker, path("name" = String),
            check(no_body) -> OK "The worker": Worker;

        /// Let a drained worker take attempts again
        post "/api/v1/workers/{name}/resume" => workers::resume_worker, path("name" = String),
            check(no_body) -> OK "The worker": Worker;

        /// Remove a stopped or lost worker from the list
        delete "/api/v1/workers/{name}" => workers::forget_worker, path("name" = String)
            -> OK "The worker, as it was": Worker;
    }
    tag "sources" {
        /// List the schedulers that are observed
        get "/api/v1/sources" => sources::list_sources, page(Paging) -> OK "By name": Page<Source>;

        /// Push another scheduler's workflows, runs and attempts
        ///
        /// A push is atomic and idempotent. An empty push serves as a heartbeat.
        post "/api/v1/sources/{name}/push" => sources::push_to_source, path("name" = String),
            body(Push), limit(MAX_PUSH_BYTES) -> OK "What it changed": Pushed;

        /// Take one OpenLineage event
        ///
        /// Run events may repeat, and come in any order. Job and dataset events change nothing. The
        /// body may be compressed with gzip.
        post "/api/v1/lineage" => sources::record_lineage_event, read(lineage_event),
            raw_body(content = Object, description = "An event, as OpenLineage specifies it"),
            limit(MAX_EVENT_BYTES) -> OK "What it changed": Pushed;
    }
}

async fn get_metrics(call: &Call<Viewer>, metrics: &Arc<Metrics>) -> Result<String> {
    let families = gather(call, metrics).await;
    prometheus::TextEncoder.encode_to_string(&families).map_err(AppError::internal)
}

fn metrics_text(text: String, _: &Incoming) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

async fn get_openapi(_: &Call<Viewer>, document: &Document) -> Result<Document> {
    Ok(document.clone())
}

fn openapi_json(document: Document, _: &Incoming) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], document.0)
}
