//! The router made of all routes, with replies for unknown paths and methods.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use axum::{Extension, Router};
use futures_util::future::{self, BoxFuture};
use landfall_app::access::policy::{Reads, Viewer, Writes};
use landfall_app::{App, AppError, Call, ErrorKind, Result};
use utoipa_axum::router::OpenApiRouter;

use crate::guard::{Api, Guard};
use crate::incoming::Incoming;
use crate::metrics::Metrics;
use crate::openapi::{self, Document};
use crate::routes;

/// Returns every route of the API. Requests must come through [`serve`](crate::serve).
pub fn router(app: &App) -> prometheus::Result<Router> {
    let metrics = Arc::new(Metrics::register(app)?);
    let (mut router, mut accesses) =
        (OpenApiRouter::with_openapi(openapi::base_document()), Vec::new());
    for route in routes::all() {
        accesses.push(route.access);
        router = router.routes(route.endpoint);
    }
    let (router, described) = router.split_for_parts();
    Ok(router
        .fallback(|State(api), request: Request| {
            let path = request.uri().path();
            let message = format!("there is no route {path}; /api/v1/openapi.json lists them all");
            refuse(api, request, AppError::not_found(message))
        })
        .method_not_allowed_fallback(|State(api), request: Request| {
            let message = format!("{} does not take {}", request.uri().path(), request.method());
            refuse(api, request, AppError::new(ErrorKind::MethodNotAllowed, message))
        })
        .layer(Extension(Document::new(&described, &accesses, app.base_path())))
        .layer(Extension(Arc::clone(&metrics)))
        .with_state((app.clone(), metrics)))
}

/// Answers with `error`, after the same checks and audit as for any route.
async fn refuse(api: Api, mut request: Request, error: AppError) -> Response {
    fn handler<E>(_: Call<Viewer, E>, request: Incoming) -> BoxFuture<'static, Result<Response>> {
        Box::pin(future::err(request.extension().cloned().unwrap_or_else(|missing| missing)))
    }
    request.extensions_mut().insert(error);
    let guard = Guard { action: "unknown", ..Guard::default() };
    match request.method().is_safe() {
        true => guard.run(api, request, handler::<Reads>).await,
        false => guard.run(api, request, handler::<Writes>).await,
    }
}
