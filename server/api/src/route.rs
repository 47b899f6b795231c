//! A route with the rule that guards it, and the router made of them all.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::handler::Handler as _;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::{Extension, Router};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use crate::access::RequiredRole;
use crate::error::ApiError;
use crate::guard::{RoutePolicy, guard};
use crate::openapi::{self, Document};
use crate::{Api, routes};

pub(crate) struct Route {
    handler: UtoipaMethodRouter<Api>,
    policy: RoutePolicy,
}

impl Route {
    /// `handler` is `routes!(one_function)`. The function's name is the route's in the OpenAPI
    /// document, the audit log and the metrics.
    pub fn new(need: RequiredRole, handler: UtoipaMethodRouter<Api>) -> Self {
        let (name, query_keys) = openapi::name_and_query_keys(&handler.1);
        Self {
            handler,
            policy: RoutePolicy { query_keys: Some(query_keys), ..RoutePolicy::new(name, need) },
        }
    }

    /// Replaces the usual limit on the size of a body.
    pub fn max_body_bytes(mut self, bytes: usize) -> Self {
        self.policy.max_body_bytes = bytes;
        self
    }

    /// Keeps its body out of the audit log.
    pub fn confidential(mut self) -> Self {
        self.policy.confidential = true;
        self
    }

    /// Its reply holds a secret, which must not be readable from the store.
    pub fn secret_reply(mut self) -> Self {
        self.policy.has_secret_reply = true;
        self
    }

    /// Marks a route that takes a body but changes nothing, so only its denials are audited.
    pub fn read_only(mut self) -> Self {
        self.policy.is_read_only = true;
        self
    }
}

/// Each request must carry its peer's address, as a `ConnectInfo`.
pub fn router(api: &Api) -> Router {
    let guarded = |policy| from_fn_with_state((api.clone(), Arc::new(policy)), guard);
    let (mut router, mut policies) = (OpenApiRouter::with_openapi(openapi::outline()), Vec::new());
    for Route { handler: (schemas, paths, handler), policy } in routes::all() {
        policies.push(policy.clone());
        router = router.routes((schemas, paths, handler.route_layer(guarded(policy))));
    }
    let (router, described) = router.split_for_parts();
    let unmatched = || guarded(RoutePolicy::new("unknown".to_owned(), RequiredRole::Viewer));
    router
        .fallback(no_such_path.layer(unmatched()))
        .method_not_allowed_fallback(no_such_method.layer(unmatched()))
        .layer(Extension(Document::new(&described, &policies)))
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
