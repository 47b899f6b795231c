//! A route with the rule that guards it, and the router made of them all.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::handler::Handler as _;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::{Extension, Router};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use crate::access::Need;
use crate::error::ApiError;
use crate::guard::{Rule, guard};
use crate::openapi::{self, Document};
use crate::{Api, routes};

pub(crate) struct Route {
    handler: UtoipaMethodRouter<Api>,
    rule: Rule,
}

impl Route {
    /// `handler` is `routes!(one_function)`. The function's name is the route's in the OpenAPI
    /// document, the audit log and the metrics.
    pub fn new(need: Need, handler: UtoipaMethodRouter<Api>) -> Self {
        let (name, query_keys) = openapi::name_and_query_keys(&handler.1);
        Self { handler, rule: Rule { query_keys: Some(query_keys), ..Rule::new(name, need) } }
    }

    /// Replaces the usual limit on the size of a body.
    pub fn largest_body(mut self, bytes: usize) -> Self {
        self.rule.largest_body = bytes;
        self
    }

    /// Keeps its body out of the audit log.
    pub fn confidential(mut self) -> Self {
        self.rule.confidential = true;
        self
    }

    /// Its reply holds a secret, which must not be readable from the store.
    pub fn secret_reply(mut self) -> Self {
        self.rule.has_secret_reply = true;
        self
    }

    /// It takes a body but changes nothing, so only its refusals are in the audit log.
    pub fn question(mut self) -> Self {
        self.rule.is_question = true;
        self
    }
}

/// Each request must carry its peer's address, as a `ConnectInfo`.
pub fn router(api: &Api) -> Router {
    let guarded = |rule| from_fn_with_state((api.clone(), Arc::new(rule)), guard);
    let (mut router, mut rules) = (OpenApiRouter::with_openapi(openapi::outline()), Vec::new());
    for Route { handler: (schemas, paths, handler), rule } in routes::all() {
        rules.push(rule.clone());
        router = router.routes((schemas, paths, handler.route_layer(guarded(rule))));
    }
    let (router, described) = router.split_for_parts();
    let unmatched = || guarded(Rule::new("unknown".to_owned(), Need::Viewer));
    router
        .fallback(no_such_path.layer(unmatched()))
        .method_not_allowed_fallback(no_such_method.layer(unmatched()))
        .layer(Extension(Document::new(&described, &rules)))
        // The guard applies each route's own.
        .layer(DefaultBodyLimit::disable())
        .with_state(api.clone())
}

async fn no_such_path(uri: Uri) -> ApiError {
    let path = uri.path();
    ApiError::not_found(format!("there is no route {path}; /api/v1/openapi.json lists them all"))
}

async fn no_such_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("{} does not take {method}", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
}
